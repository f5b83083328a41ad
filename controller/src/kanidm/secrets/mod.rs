//! The Secrets of a Kanidm: what each holds, and how it is written.

mod admin;
mod agent_certificates;
mod child;
mod pin;
pub mod tls;
mod tokens;

pub use admin::AdminSecret;
pub use agent_certificates::AgentCertificates;
pub use child::{ChildSecret, labelled, read};
pub use pin::StoredPin;
pub use tokens::TokenSecret;
