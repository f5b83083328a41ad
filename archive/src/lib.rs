//! Reading Kanidm's backup files, and going to and from LDIF. No I/O.

mod backup;
mod changes;
mod export;
mod import;
mod ldif;
mod references;
mod seed;

pub use backup::{Backup, is_gzip, summarize};
pub use changes::{Changes, History};
pub use import::{Import, import};
pub use ldif::SyntaxError;
pub use references::CheckedBackup;
pub use seed::ServerIdentity;
