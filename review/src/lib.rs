//! A directory as its reviewers see it. No I/O.
//!
//! ```text
//! resources, and the entries if they are live ──→ Directory ─┬─→ plan: simulate → consequences → render
//!                                                            ├─→ audit
//!                                                            └─→ export
//! ```
//!
//! A plan makes its changes with the functions of `kaniward_directory` that the controller uses.

pub mod audit;
mod directory;
pub mod export;
pub mod plan;
mod resource;
#[cfg(test)]
mod testing;

pub use directory::Directory;
pub use resource::{Resource, Tenants};

/// A text on one line, without the characters that steer a terminal or turn the direction of writing.
pub fn printable(text: &str) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(steers, " ")
}
