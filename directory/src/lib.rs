//! Kanidm's entries, what specs ask of them, the changes between the two, and the access that results.
//!
//! ```text
//! Spec ── desired(), History::extend() ──→ Desired ─┐
//!                                                   ├─ plan() ──→ Changes ── Entry::changed() ──→ Entry ──→ Access
//!                                            Entry ─┘
//! ```
//!
//! Nothing here does I/O or knows how Kanidm spells anything, so a plan can be made and shown without a server.

mod access;
pub mod built_in;
mod change;
mod cycles;
mod desired;
mod difference;
mod entry;
mod history;
mod kinds;
mod plan;
mod policy;
mod schema;
mod values;

pub use access::{Access, Entries, Grant, Graph, Right, Validity};
pub use change::{Change, NewEntry, creation_mark};
pub use cycles::{cyclic_groups, keep_groups_of_cycles};
pub use desired::{Desired, Grants, Requirement, Section};
pub use difference::{Difference, differences, some_of};
pub use entry::{DISABLED, Entry, Map, Mapping};
pub use history::{History, Ledger, WITHDRAWN, initially_applied, member_mark};
pub use kinds::desired;
pub use plan::{Context, Plan, plan};
pub use policy::{SETTINGS, Setting, SettingValue};
pub use schema::{Attribute, Class};
