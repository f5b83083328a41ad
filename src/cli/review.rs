//! The flags of `plan`, `audit`, `export` and `adopt`.

use std::{path::PathBuf, time::Duration};

use clap::{
    ArgGroup, Args, Subcommand, ValueEnum,
    builder::{PossibleValuesParser, TypedValueParser},
};
use kaniward_check::{Variables, parse_variable};
use kaniward_review::plan::Category;

use super::duration;

#[derive(Args)]
pub struct VariableOptions {
    /// The value of one of Flux's variables, such as DOMAIN=example.com for ${DOMAIN}
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = parse_variable)]
    variables: Vec<(String, String)>,
}

impl VariableOptions {
    pub fn values(&self) -> Variables {
        self.variables.iter().cloned().collect()
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("against").required(true))]
pub struct PlanOptions {
    /// The new manifests: files, folders, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Compare with these manifests, with no cluster. It can be repeated
    #[arg(long, group = "against", value_name = "PATH")]
    pub base: Vec<PathBuf>,
    /// Compare with the cluster and the real directory
    #[arg(long, group = "against")]
    pub live: bool,
    #[command(flatten)]
    pub variables: VariableOptions,
    /// The format
    #[arg(short, long, default_value = "text")]
    pub output: PlanOutput,
    /// Exit with 2 if there are changes, as Terraform does
    #[arg(long)]
    pub detailed_exitcode: bool,
    /// Exit with 3 if there is a change of one of these kinds
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = category())]
    pub fail_on: Vec<(Category, &'static str)>,
}

fn category() -> impl TypedValueParser<Value = (Category, &'static str)> {
    let find = |name: String| Category::ALL.into_iter().find(|(_, own)| *own == name).ok_or("there is no such kind");
    PossibleValuesParser::new(Category::ALL.map(|(_, name)| name)).try_map(find)
}

#[derive(Clone, Copy, ValueEnum)]
pub enum PlanOutput {
    Text,
    Markdown,
    Json,
}

#[derive(Args)]
pub struct AuditOptions {
    /// The Kanidm
    pub name: String,
    #[command(subcommand)]
    pub question: Question,
    /// The format
    #[arg(short, long, global = true, default_value = "table")]
    pub output: AuditOutput,
}

#[derive(Subcommand)]
pub enum Question {
    /// What an account can reach, and through which groups
    Access {
        /// The person or service account [default: all]
        account: Option<String>,
    },
    /// Who can reach an OAuth2 client
    Client {
        /// Its name in Kanidm
        client: String,
    },
    /// Who has admin rights, or manages an entry
    Admins,
    /// Which persons have no second factor, or no credential
    Credentials,
    /// Which accounts and API tokens expire soon
    Expiring {
        /// How soon
        #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..=36_500))]
        days: u16,
    },
    /// Which entries and memberships no resource accounts for
    Unmanaged,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum AuditOutput {
    Table,
    Json,
    Csv,
}

#[derive(Args)]
pub struct ExportOptions {
    /// The Kanidm
    pub name: String,
}

#[derive(Args)]
pub struct AdoptOptions {
    /// The Kanidm
    pub name: String,
    /// Only the entries with these names [default: all that resources in the namespace have found]
    pub entries: Vec<String>,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
    /// How long to wait for Kaniward
    #[arg(long, default_value = "5m", value_parser = duration(1))]
    pub timeout: Duration,
}
