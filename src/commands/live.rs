//! Reading a running Kanidm's directory, and the resources that refer to it.

use std::collections::HashSet;

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::Secret;
use kaniward_api::{
    Kanidm, KanidmSpec, KanidmStatus, decode,
    identity::{KanidmKey, Kind, Spec},
    kanidm::External,
    layout::HTTPS_PORT,
    names::{AUDIT_CERTIFICATES_KEY, AUDIT_TOKEN_KEY, Names},
};
use kaniward_certs::Certificate;
use kaniward_client::kanidm::{
    Query, Server, entries,
    parts::{Part, Reading, Sample},
};
use kaniward_directory::{Class, Entry};
use kaniward_index::weight_with;
use kaniward_review::{Directory, Resource};
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, ListParams},
};
use secrecy::SecretString;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{
    cluster::{explain, get},
    tunnel::forward_port,
};

const PAGE: u32 = 500;

/// A way into one directory, for reading.
pub struct Reader {
    kanidm: KanidmKey,
    server: Server,
    token: SecretString,
    _forwarding: Option<AbortOnDropHandle<()>>,
}

impl Reader {
    /// For the Kanidm with this name in the client's namespace.
    pub async fn named(client: &Client, name: &str) -> anyhow::Result<Self> {
        Self::open(client, &get::<Kanidm>(client, name).await?).await
    }

    pub async fn open(client: &Client, object: &DynamicObject) -> anyhow::Result<Self> {
        let kanidm = KanidmKey { namespace: object.namespace().unwrap_or_default(), name: object.name_any() };
        let secrets = Api::namespaced(client.clone(), &kanidm.namespace);
        if let Some(external) = decode::<KanidmSpec>(&object.data, "spec").ok().and_then(|spec| spec.external) {
            return Self::external(kanidm, &secrets, &external).await;
        }
        let name = Names(&kanidm.name).audit_secret();
        let token = secret_text(&secrets, (&name, AUDIT_TOKEN_KEY)).await?.into();
        let certificates = secret_text(&secrets, (&name, AUDIT_CERTIFICATES_KEY)).await?;
        let certificates: Result<Vec<_>, _> =
            certificates.lines().map(|line| Certificate::from_text(line.as_bytes())).collect();

        let status: KanidmStatus = decode(&object.data, "status").unwrap_or_default();
        // The first is the preferred writer, which has every change at once.
        let ready = status.replica_statuses.iter().find(|replica| replica.is_ready());
        let pod = &ready.with_context(|| format!("Kanidm {kanidm} has no Ready server"))?.pod_name;
        let (address, forwarding) =
            forward_port(Api::namespaced(client.clone(), &kanidm.namespace), pod, HTTPS_PORT).await?;
        Ok(Self { kanidm, server: Server::new(address, &certificates?)?, token, _forwarding: Some(forwarding) })
    }

    async fn external(kanidm: KanidmKey, secrets: &Api<Secret>, external: &External) -> anyhow::Result<Self> {
        let token = secret_text(secrets, external.token()).await?.into();
        let authorities = match external.authority() {
            Some(reference) => Certificate::all_from_pem(secret_text(secrets, reference).await?.as_bytes())?,
            None => vec![],
        };
        // This machine is the user's own, and so is its network.
        Ok(Self { kanidm, server: Server::external(&external.url, &authorities, true)?, token, _forwarding: None })
    }

    pub async fn query<T>(&self, query: Query<T>) -> anyhow::Result<T> {
        self.server.query(&self.token, query).await.with_context(|| format!("cannot read from Kanidm {}", self.kanidm))
    }

    /// Every entry, together with those of `resources` that refer to this Kanidm.
    pub async fn directory(&self, resources: &[Resource]) -> anyhow::Result<Directory> {
        let Some(account) = self.query(entries::whoami()).await? else {
            bail!("Kanidm {} does not accept the token. After a restore, a new one takes a few minutes", self.kanidm);
        };
        let own: Vec<_> = resources.iter().filter(|resource| resource.target.kanidm == self.kanidm).cloned().collect();
        let entries = self.entries(&own).await?;
        Ok(Directory::live(self.kanidm.clone(), account.name().to_owned(), entries, own))
    }

    /// Where there are many resources this reads in parts, so that Kanidm goes on answering logins.
    async fn entries(&self, resources: &[Resource]) -> anyhow::Result<Vec<Entry>> {
        let search = |part: Part| self.server.query(&self.token, entries::in_part(&Class::IDENTITIES, &part));
        let reading = Reading::new(resources.iter().map(sample).collect());
        let found = reading.run(search, kaniward_client::Error::is_too_wide).await;
        let mut found = found.with_context(|| format!("cannot read from Kanidm {}", self.kanidm))?;
        // An entry that is renamed meanwhile may be in two parts, of which the later is right.
        let mut uuids = HashSet::new();
        found.reverse();
        found.retain(|entry| uuids.insert(entry.uuid().to_owned()));
        found.reverse();
        Ok(found)
    }
}

fn sample(resource: &Resource) -> Sample {
    let members = match &resource.spec {
        Ok(Spec::Group(group)) => group.members.as_ref().map_or(0, Vec::len),
        _ => 0,
    };
    Sample::new(&resource.target.entry, weight_with(members))
}

async fn secret_text(secrets: &Api<Secret>, (name, key): (&str, &str)) -> anyhow::Result<String> {
    let secret = secrets.get(name).await.map_err(explain)?;
    let value =
        secret.data.and_then(|mut data| data.remove(key)).with_context(|| format!("Secret {name} has no key {key}"))?;
    Ok(String::from_utf8_lossy(&value.0).trim_end().to_owned())
}

/// The identities of one namespace, or of all.
pub async fn resources(client: &Client, namespace: Option<&str>) -> anyhow::Result<Vec<Resource>> {
    let mut all = vec![];
    for kind in Kind::ALL {
        let api = match namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind.resource()),
            None => Api::all_with(client.clone(), &kind.resource()),
        };
        all.extend(list(&api, |object| Resource::of(&object)).await?);
    }
    Ok(all)
}

/// Reads page by page, so that only what `keep` makes of the objects stays in memory.
pub async fn list<T>(api: &Api<DynamicObject>, keep: impl Fn(Value) -> Option<T>) -> anyhow::Result<Vec<T>> {
    let mut all = vec![];
    let mut params = ListParams::default().limit(PAGE);
    loop {
        let page = api.list(&params).await.map_err(explain)?;
        // The items of a built-in kind do not repeat it.
        let kind = page.types.kind.trim_end_matches("List");
        for mut object in page.items {
            object.metadata.managed_fields = None;
            let mut object = json!(object);
            object["kind"] = json!(kind);
            all.extend(keep(object));
        }
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(all),
        }
    }
}
