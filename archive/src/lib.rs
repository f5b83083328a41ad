//! Reading Kanidm's backup files, going to and from LDIF, and importing CSV. No I/O.

mod backup;
mod changes;
mod export;
mod import;
mod ldif;
mod references;
mod seed;
mod table;

pub use backup::{Backup, is_gzip, summarize};
pub use changes::{Changes, History};
pub use import::{Import, import, import_csv};
pub use ldif::{SyntaxError, is_ldif};
pub use references::CheckedBackup;
pub use seed::ServerIdentity;
pub use table::{Columns, Field, TableError};
