//! Deploying a Kanidm as Kaniop does, from the objects that it left in a cluster.

use kaniward_harness::{eventually, repository, until};
use serde_json::{Value, json};

use crate::cluster::{ADMIN_SECRET, IDM, IMAGE, PODS, Site, merged, replicas};

/// Kaniop's field manager, which is ours too.
pub const APPLY: &str = "apply --server-side --field-manager=kanidms.kaniop.rs";

/// The sample's object of a kind, without what belongs to its old cluster.
pub fn sample(kind: &str) -> Value {
    let text = std::fs::read_to_string(repository("tests/samples/kaniop-deployed-objects.json")).unwrap();
    let objects = serde_json::from_str::<Value>(&text).unwrap()["items"].take();
    let mut object = objects.as_array().unwrap().iter().find(|object| object["kind"] == kind).unwrap().clone();
    let kept = ["name", "labels", "finalizers"];
    object["metadata"].as_object_mut().unwrap().retain(|key, _| kept.contains(&key.as_str()));
    object
}

impl Site {
    /// An object with another as its controller.
    pub fn owned(&self, object: Value, owner: &str) -> Value {
        let owner = self.kubectl.get(owner).unwrap();
        let meta = &owner["metadata"];
        let kind = &owner["kind"];
        let reference = json!({
            "apiVersion": owner["apiVersion"],
            "kind": kind,
            "name": meta["name"],
            "uid": meta["uid"],
            "controller": true,
        });
        merged(object, &json!({"metadata": {"ownerReferences": [reference]}, "status": null}))
    }

    /// A Kanidm with the person `witness`. It is paused, and `spec` is a patch on the sample's.
    pub fn by_kaniop(name: &str, count: usize, spec: &Value) -> Self {
        let site = Self::new(name);
        site.deploy_as_kaniop(count, spec);
        site
    }

    pub fn deploy_as_kaniop(&self, count: usize, spec: &Value) {
        // Its servers run as root.
        self.run(&format!("label namespace {} pod-security.kubernetes.io/enforce-", self.kubectl.namespace));
        let own = json!({
            "metadata": {"annotations": {"kaniop.rs/paused": "true"}},
            "spec": {"securityContext": {}, "image": *IMAGE},
            "status": null,
        });
        let kanidm = merged(merged(merged(sample("Kanidm"), &own), &replicas(count)), &json!({"spec": spec}));
        eventually("the Kanidm", || self.kubectl.send("create", &kanidm)).unwrap();

        let address = json!({"clusterIP": (count > 1).then_some("None"), "clusterIPs": null});
        let service =
            merged(sample("Service"), &json!({"metadata": {"annotations": {"stale": "yes"}}, "spec": address}));
        self.kubectl.send(APPLY, &self.owned(service, IDM)).unwrap();
        self.configure_as_kaniop(count, &[]);
        self.kubectl.send(APPLY, &self.owned(stateful_set(&kanidm["spec"], count), IDM)).unwrap();
        self.await_pods(count);

        let passwords = ["admin", "idm_admin"]
            .map(|account| self.kanidmd(PODS[0], count, &format!("scripting recover-account {account}")));
        let [admin, idm_admin] = passwords.map(|reply| serde_json::from_str::<Value>(&reply).unwrap()["output"].take());
        let data = json!({
            "data": {"ADMIN_PASSWORD": null, "IDM_ADMIN_PASSWORD": null},
            "stringData": {"ADMIN_PASSWORD": admin, "IDM_ADMIN_PASSWORD": idm_admin},
        });
        self.kubectl.send(APPLY, &self.owned(merged(sample("Secret"), &data), IDM)).unwrap();
        self.create_person(PODS[0], "witness");
        if count > 1 {
            let certificates: Vec<_> = PODS[..count].iter().map(|pod| self.publish_as_kaniop(pod)).collect();
            self.configure_as_kaniop(count, &certificates);
            self.delete_pods(&PODS[..count]);
            self.await_pods(count);
            self.await_everywhere("witness");
        }
        assert!(self.kubectl.get(&format!("secret/{ADMIN_SECRET}")).unwrap()["metadata"]["ownerReferences"].is_array());
    }

    fn await_pods(&self, count: usize) {
        until("Kaniop's pods", || Ok(PODS[..count].iter().all(|pod| self.is_pod_ready(pod)))).unwrap();
    }

    fn kanidmd(&self, pod: &str, count: usize, arguments: &str) -> String {
        let config = if count > 1 { format!(" -c /run/kanidm/{pod}.toml") } else { String::new() };
        let reply = self.kubectl.feed(&format!("exec {pod} -- kanidmd {arguments}{config}"), "").unwrap();
        if arguments.starts_with("scripting") { reply.stdout } else { reply.stdout + &reply.stderr }
    }

    fn publish_as_kaniop(&self, pod: &str) -> String {
        let output = self.kanidmd(pod, 2, "show-replication-certificate");
        let words = output.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
        let certificate = words.max_by_key(|word| word.len()).unwrap().to_owned();
        let labels = json!({"kaniop.rs/secret-type": "replica-cert", "kanidm.kaniop.rs/replica": pod});
        let secret = json!({
            "metadata": {"name": format!("{pod}-cert"), "labels": labels},
            "data": null,
            "stringData": {"tls.der.b64url": certificate},
        });
        self.kubectl.send(APPLY, &self.owned(merged(sample("Secret"), &secret), IDM)).unwrap();
        certificate
    }

    /// A ConfigMap stands in for the init container that writes each server's peers.
    fn configure_as_kaniop(&self, count: usize, certificates: &[String]) {
        let origin = |pod: &str| format!("repl://{pod}.idm.{}.svc.cluster.local:8444", self.kubectl.namespace);
        let file = |pod: &&str| {
            let mut replication =
                json!({"origin": origin(pod), "bindaddress": "0.0.0.0:8444", "task_poll_interval": 2});
            for (peer, certificate) in PODS.iter().zip(certificates).filter(|(peer, _)| *peer != pod) {
                replication[origin(peer)] =
                    json!({"type": "mutual-pull", "partner_cert": certificate, "automatic_refresh": *peer == PODS[0]});
            }
            (format!("{pod}.toml"), toml::to_string(&json!({"version": "2", "replication": replication})).unwrap())
        };
        let files: Value = PODS[..count].iter().map(file).collect();
        self.kubectl
            .send(
                "apply",
                &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "peers"}, "data": files}),
            )
            .unwrap();
    }
}

pub fn stateful_set(spec: &Value, count: usize) -> Value {
    let retention = json!({"whenDeleted": "Delete", "whenScaled": "Delete"});
    let mut set = merged(
        sample("StatefulSet"),
        &json!({"spec": {"replicas": count, "persistentVolumeClaimRetentionPolicy": retention}}),
    );
    let push = |list: &mut Value, item| list.as_array_mut().unwrap().push(item);
    if spec["storage"].is_null() {
        set["spec"]["volumeClaimTemplates"] = json!([]);
        push(&mut set["spec"]["template"]["spec"]["volumes"], json!({"name": "kanidm-data", "emptyDir": {}}));
    }
    let pod = &mut set["spec"]["template"]["spec"];
    let server = &mut pod["containers"][0];
    server["image"] = spec["image"].clone();
    server["readinessProbe"]["periodSeconds"] = json!(1);
    if count > 1 {
        server["command"] = json!(["kanidmd", "server", "-c", "/run/kanidm/$(POD_NAME).toml"]);
        push(
            &mut server["env"],
            json!({"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}),
        );
        push(&mut server["volumeMounts"], json!({"name": "kanidm-config", "mountPath": "/run/kanidm"}));
        push(&mut pod["volumes"], json!({"name": "kanidm-config", "configMap": {"name": "peers"}}));
    }
    set
}
