//! The four identity kinds. Each resource stands for one entry of a Kanidm's directory.
//!
//! Doc comments on fields are what `kubectl explain` shows, up to about 200 characters.

mod common;
mod fields;
mod group;
mod kind;
mod oauth2;
mod person;
pub mod record;
pub mod reserved;
mod service_account;
mod spec;
mod status;
mod target;
pub mod template;

pub use common::*;
pub use group::*;
pub use kind::Kind;
pub use oauth2::*;
pub use person::*;
pub use service_account::*;
pub use spec::{Spec, UniqueValue};
pub use status::*;
pub use target::*;
