//! `kaniward audit`.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use kaniward_client::kanidm::persons;
use kaniward_directory::{Attribute, Class, Entry};
use kaniward_review::{Directory, audit};
use serde_json::Value;

use super::{
    live::{self, Reader},
    output::{print, table},
};
use crate::cli::{AuditOptions, AuditOutput, ClusterOptions, Question};

const CONCURRENT_REQUESTS: usize = 4;

pub async fn run(cluster: &ClusterOptions, options: &AuditOptions) -> anyhow::Result<()> {
    let client = cluster.client().await?;
    let reader = Reader::named(&client, &options.name).await?;
    let directory = reader.directory(&live::resources(&client, None).await?).await?;
    let now = Timestamp::now();
    let answer = match &options.question {
        Question::Access { account } => {
            audit::access(&directory, account.as_deref(), now).map_err(anyhow::Error::msg)?
        }
        Question::Client { client } => audit::client(&directory, client, now).map_err(anyhow::Error::msg)?,
        Question::Admins => audit::admins(&directory, now),
        Question::Credentials => audit::credentials(&directory, &with_password_only(&reader, &directory).await?, now),
        Question::Expiring { days } => {
            audit::expiring(&directory, now, now + SignedDuration::from_hours(24 * i64::from(*days)))
        }
        Question::Unmanaged => audit::unmanaged(&directory),
    };
    print(&match options.output {
        AuditOutput::Table => {
            let heading = answer.columns.iter().map(|column| column.to_uppercase()).collect();
            table(&[vec![heading], answer.rows].concat()) + "\n"
        }
        AuditOutput::Json => {
            let object = |row: Vec<String>| answer.columns.iter().copied().zip(row).collect::<Value>();
            format!("{:#}\n", answer.rows.into_iter().map(object).collect::<Value>())
        }
        AuditOutput::Csv => answer.to_csv()?,
    })
}

/// No search shows this, so each person with a password costs a request.
async fn with_password_only<'a>(reader: &Reader, directory: &'a Directory) -> anyhow::Result<HashSet<&'a str>> {
    let has_password = |entry: &&Entry| entry.is(Class::Person) && entry.first(Attribute::PrimaryCredential).is_some();
    let ask = async |uuid: &'a str| Ok(reader.query(persons::has_password_only(uuid)).await?.then_some(uuid));
    let answers = stream::iter(directory.entries.values().filter(has_password).map(Entry::uuid)).map(ask);
    answers.buffer_unordered(CONCURRENT_REQUESTS).try_filter_map(async |uuid| Ok(uuid)).try_collect().await
}
