//! Tests on a real kube-apiserver and etcd, with the chart's hooks, policy and RBAC. No pod runs.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a failed test should stop")]

mod admission;
mod availability;
mod backups;
mod capture;
mod certificates;
mod chart;
mod check;
mod commands;
mod controller;
mod crashes;
mod deletion;
mod foreign;
mod gitops;
mod identities;
mod images;
mod late_writes;
mod lifecycle;
mod limits;
mod manual;
mod migration;
mod monitoring;
mod moving_in;
mod mutation;
mod neighbours;
mod platforms;
mod proxied;
mod refusals;
mod replication;
mod repositories;
mod reviewing;
mod routing;
mod speed;
mod support;
