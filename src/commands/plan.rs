//! `kaniward plan`.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    io,
    path::Path,
    process::ExitCode,
};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kaniward_api::{GROUP, Kanidm, identity::KanidmKey};
use kaniward_check::Error;
use kaniward_controller::{Impact, preview};
use kaniward_process::is_coloured;
use kaniward_review::{
    Resource, Tenants,
    plan::{self, Category, Manifests, Plan, ServerChange},
};
use kube::{Api, Client, api::ApiResource};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    live::{self, Reader},
    output::print,
};
use crate::cli::{ClusterOptions, PlanOptions, PlanOutput};

const HAS_CHANGES: u8 = 2;
const HAS_FORBIDDEN_CHANGES: u8 = 3;

/// One side of the comparison.
struct State {
    resources: Vec<Resource>,
    /// Its Kanidms and namespaces.
    others: Vec<Value>,
}

pub async fn run(cluster: &ClusterOptions, options: &PlanOptions) -> anyhow::Result<ExitCode> {
    let from_stdin = options.base.iter().chain(&options.paths).filter(|path| *path == Path::new("-")).count();
    ensure!(from_stdin <= 1, "standard input can be read only once. Write one side to a file");
    let client = if options.live { Some(cluster.client().await?) } else { None };
    // Without --live, the result must not depend on whatever kubeconfig the machine has.
    let namespace =
        client.as_ref().map(Client::default_namespace).or(cluster.namespace.as_deref()).unwrap_or("default");

    let new = read_new(options, namespace).await?;
    let mut plans = match &client {
        Some(client) => against_cluster(client, &new).await?,
        None => against_base(&read_base(options, namespace)?, &new),
    };
    plans.sort_by(|a, b| a.kanidm.cmp(&b.kanidm));
    let has_changes = plans.iter().any(Plan::has_changes);
    let categories: BTreeSet<_> = plans.iter().flat_map(Plan::categories).collect();
    print(&match options.output {
        PlanOutput::Text => plan::to_text(&plans),
        PlanOutput::Markdown => plan::to_markdown(&plans),
        PlanOutput::Json => {
            serde_json::to_string_pretty(&Report { has_changes, kinds: &categories, kanidms: &plans })? + "\n"
        }
    })?;

    let forbidden: Vec<_> =
        options.fail_on.iter().filter(|(kind, _)| categories.contains(kind)).map(|(_, name)| *name).collect();
    if !forbidden.is_empty() {
        eprintln!("kaniward: the plan has changes that --fail-on names: {}", forbidden.join(", "));
        return Ok(HAS_FORBIDDEN_CHANGES.into());
    }
    Ok(if has_changes && options.detailed_exitcode { HAS_CHANGES.into() } else { ExitCode::SUCCESS })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    has_changes: bool,
    kinds: &'a BTreeSet<Category>,
    kanidms: &'a [Plan],
}

/// A manifest that would be denied has no plan: a misspelled field would pass for one that is left alone.
async fn read_new(options: &PlanOptions, namespace: &str) -> anyhow::Result<State> {
    let checked = match kaniward_check::read(&options.paths, options.variables.values()) {
        Ok(inputs) => kaniward_check::check_and_keep(&inputs, namespace, None).await,
        Err(error) => Err(error),
    };
    let (report, objects) = match checked {
        // The change may remove the last manifest.
        Err(Error::Empty(_)) if !options.live => return State::of(vec![]),
        checked => checked?,
    };
    if report.errors() > 0 {
        eprint!("{}", report.to_text(is_coloured(&io::stderr())));
        bail!("there is no plan for manifests that would be denied");
    }
    State::of(objects)
}

/// It may be empty, as it is before the first commit.
fn read_base(options: &PlanOptions, namespace: &str) -> anyhow::Result<State> {
    let mut objects = vec![];
    for path in &options.base {
        match kaniward_check::read(std::slice::from_ref(path), options.variables.values()) {
            Err(Error::Empty(_)) => {}
            inputs => objects.extend(kaniward_check::objects(&inputs?, namespace).map_err(anyhow::Error::msg)?),
        }
    }
    let base = State::of(objects).context("in the base")?;
    let mut faults = base.resources.iter().filter_map(|resource| Some((resource, resource.spec.as_ref().err()?)));
    if let Some((resource, fault)) = faults.find(|(_, fault)| fault.contains("${")) {
        bail!("{resource} in the base has a variable without a value. Give it with --var. {fault}");
    }
    Ok(base)
}

impl State {
    fn of(objects: Vec<Value>) -> anyhow::Result<Self> {
        let mut state = Self { resources: vec![], others: vec![] };
        for object in objects {
            match Resource::of(&object) {
                Some(resource) => state.resources.push(resource),
                None => state.others.push(object),
            }
        }
        let mut seen = HashMap::new();
        for resource in &state.resources {
            let is_ambiguous =
                seen.insert(resource.key(), resource).is_some_and(|earlier| earlier.spec != resource.spec);
            ensure!(!is_ambiguous, "{resource} is defined twice, and either might win. Plan one cluster at a time");
        }
        let mut seen = HashSet::new();
        state.resources.retain(|resource| seen.insert(resource.to_string()));
        Ok(state)
    }

    fn kanidms(&self) -> BTreeMap<KanidmKey, &Value> {
        let is_ours = |object: &Value| object["apiVersion"].as_str().is_some_and(|version| version.starts_with(GROUP));
        let key = |object: &Value| {
            let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default().to_owned();
            KanidmKey { namespace: text("namespace"), name: text("name") }
        };
        self.others
            .iter()
            .filter(|object| object["kind"] == "Kanidm" && is_ours(object))
            .map(|each| (key(each), each))
            .collect()
    }

    /// Every Kanidm that it has or refers to.
    fn keys(&self) -> BTreeSet<KanidmKey> {
        let referred: BTreeSet<_> = self.resources.iter().map(|resource| &resource.target.kanidm).collect();
        referred.into_iter().cloned().chain(self.kanidms().into_keys()).collect()
    }

    fn manifests<'a>(&self, kanidm: &KanidmKey, tenants: &'a Tenants) -> Manifests<'a> {
        Manifests {
            resources: self.resources.iter().filter(|each| each.target.kanidm == *kanidm).cloned().collect(),
            tenants,
        }
    }
}

fn against_base(old: &State, new: &State) -> Vec<Plan> {
    let now = Timestamp::now();
    let old_tenants = Tenants::of(&old.others);
    let new_tenants = Tenants::of(old.others.iter().chain(&new.others));
    let old_kanidms = old.kanidms();
    let new_kanidms = new.kanidms();
    let plan = |key: &KanidmKey| {
        let before = old_kanidms.get(key).copied();
        let after = new_kanidms.get(key).copied();
        // Entries are not deleted along with their Kanidm. If some resources stay, its manifest may only have moved.
        let has_resources = new.resources.iter().any(|resource| resource.target.kanidm == *key);
        let plan = if before.is_some() && after.is_none() && !has_resources {
            Plan { kanidm: key.to_string(), ..Plan::default() }
        } else {
            plan::offline(key.clone(), old.manifests(key, &old_tenants), new.manifests(key, &new_tenants), now)
        };
        Plan { servers: server_changes(before, after), ..plan }
    };
    old.keys().union(&new.keys()).map(plan).collect()
}

/// A stored resource counts as pruned if the manifests have something in its namespace, and not that resource.
async fn against_cluster(client: &Client, new: &State) -> anyhow::Result<Vec<Plan>> {
    let now = Timestamp::now();
    let mut stored = State { resources: live::resources(client, None).await?, others: vec![] };
    for kind in [ApiResource::erase::<Kanidm>(&()), ApiResource::erase::<Namespace>(&())] {
        stored.others.extend(live::list(&Api::all_with(client.clone(), &kind), Some).await?);
    }
    let tenants = Tenants::of(stored.others.iter().chain(&new.others));
    let stored_kanidms = stored.kanidms();
    let new_kanidms = new.kanidms();
    let of_others = new.others.iter().filter_map(|object| {
        object["metadata"][if object["kind"] == "Namespace" { "name" } else { "namespace" }].as_str()
    });
    let namespaces: HashSet<_> = new.resources.iter().map(Resource::namespace).chain(of_others).collect();
    let covered = stored.resources.iter().filter(|resource| namespaces.contains(resource.namespace()));
    let mut keys = new.keys();
    keys.extend(covered.map(|resource| resource.target.kanidm.clone()).filter(|key| stored_kanidms.contains_key(key)));

    let mut plans = vec![];
    for key in keys {
        let mut manifests = new.manifests(&key, &tenants);
        let mut elsewhere = stored.manifests(&key, &tenants);
        let before = stored_kanidms.get(&key).copied();
        let plan = if let Some(object) = before {
            let reader = Reader::open(client, &serde_json::from_value(object.clone())?).await?;
            let directory = reader.directory(&elsewhere.resources).await?;
            elsewhere.resources.retain(|resource| !namespaces.contains(resource.namespace()));
            // They come first, since whichever resource has a name keeps it.
            manifests.resources.splice(..0, elsewhere.resources);
            plan::against(&directory, manifests, now)
        } else {
            ensure!(new_kanidms.contains_key(&key), "Kanidm {key} is neither in the cluster nor in the manifests");
            plan::offline(key.clone(), Manifests { resources: vec![], tenants: &tenants }, manifests, now)
        };
        // What `kubectl scale` has set is in no manifest, and stays.
        let mut after = new_kanidms.get(&key).copied().or(before).cloned().unwrap_or_default();
        if let Some(before) = before.filter(|_| after["spec"]["replicas"].is_null()) {
            after["spec"]["replicas"] = json!(before["spec"]["replicas"]);
        }
        plans.push(Plan { servers: server_changes(before, Some(&after)), ..plan });
    }
    Ok(plans)
}

fn server_changes(old: Option<&Value>, new: Option<&Value>) -> Vec<ServerChange> {
    let typed = |object: &Value| {
        serde_json::from_value::<Kanidm>(json!({"metadata": object["metadata"], "spec": object["spec"]})).ok()
    };
    let change = |(impact, description)| {
        let category = match impact {
            Impact::Deletion => Some(Category::Deletion),
            Impact::Upgrade => Some(Category::Upgrade),
            Impact::Restart => Some(Category::Restart),
            Impact::Volume => Some(Category::Volume),
            Impact::Other => None,
        };
        ServerChange { category, description }
    };
    preview(old.and_then(typed).as_ref(), new.and_then(typed).as_ref()).into_iter().map(change).collect()
}
