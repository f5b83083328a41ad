//! `kaniward export`.

use kaniward_review::{
    export::{Export, export},
    printable,
};

use super::{
    live::{self, Reader},
    output::print,
};
use crate::cli::{ClusterOptions, ExportOptions};

pub async fn run(cluster: &ClusterOptions, options: &ExportOptions) -> anyhow::Result<()> {
    let client = cluster.client().await?;
    let reader = Reader::named(&client, &options.name).await?;
    let Export { manifests, notes } = export(&reader.directory(&live::resources(&client, None).await?).await?);
    for note in notes {
        eprintln!("{}", printable(&note));
    }
    print(&serde_saphyr::to_string_multiple(&manifests)?)
}
