//! Kanidm's entries, what specs ask of them, and the changes between the two.
//!
//! ```text
//! Spec ── desired() ──→ Desired ─┐
//!                                ├─ plan() ──→ Changes
//!                         Entry ─┘
//! ```
//!
//! Nothing here does I/O or knows how Kanidm spells anything, so a plan can be made and shown without a server.

mod change;
mod desired;
mod entry;
mod kinds;
mod plan;
mod schema;

pub use change::{Change, NewEntry, creation_mark};
pub use desired::{Desired, Grants, Requirement, Section};
pub use entry::{Entry, Map, Mapping};
pub use kinds::desired;
pub use plan::{Context, Plan, plan};
pub use schema::{Attribute, Class};
