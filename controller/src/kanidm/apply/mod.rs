//! Changing the cluster, and giving orders to agents. What to change comes from `plan` and `render`.

pub mod bootstrap;
pub mod children;
pub mod claims;
pub mod mounts;
pub mod orders;
pub mod service;
pub mod snapshots;
pub mod steps;
mod template;
pub mod upgrade;
