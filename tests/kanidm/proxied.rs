//! Logins through an ingress controller.

use std::{fs, process::Command, time::Instant};

use kaniward_harness::{Reply, Scratch, eventually, repository, until};
use serde_json::{Value, json};

use crate::{
    browser::Browser,
    client::block_on,
    cluster::{IDM, IMAGE, PODS, Site, merged, replicas},
    identities::credentials::PASSWORD,
    traefik::Traefik,
};

crate::tests![the_quick_start_works_to_the_letter, affinity_spreads_the_clients_of_a_sticky_proxy];

const PREFIX: &str = "traefik.ingress.kubernetes.io/service";

impl Site {
    /// Starts a proxy for this namespace. Also returns the annotations with which the Service makes it trust Kanidm.
    pub fn start_traefik(&self) -> (Traefik, Value) {
        let namespace = &self.kubectl.namespace;
        let traefik = Traefik::start(&self.kubectl, namespace);
        self.kubectl.put_secret("ca", &json!({"ca.crt": self.tls.authority})).unwrap();
        let transport = json!({
            "apiVersion": "traefik.io/v1alpha1",
            "kind": "ServersTransport",
            "metadata": {"name": "idm"},
            "spec": {"serverName": "idm.example.com", "rootCAs": [{"secret": "ca"}]},
        });
        self.kubectl.send("create", &transport).unwrap();
        (traefik, json!({format!("{PREFIX}.serverstransport"): format!("{namespace}-idm@kubernetescrd")}))
    }

    /// The pods to which the Service leads a proxy.
    pub fn endpoints(&self) -> Vec<String> {
        let slices = self.kubectl.get("endpointslices -l kubernetes.io/service-name=idm").unwrap()["items"].take();
        let endpoints = slices.as_array().unwrap().iter().filter_map(|slice| slice["endpoints"].as_array()).flatten();
        let ready = endpoints.filter(|endpoint| endpoint["conditions"]["ready"] == true);
        let mut pods: Vec<_> =
            ready.map(|endpoint| endpoint["targetRef"]["name"].as_str().unwrap().to_owned()).collect();
        pods.sort();
        pods
    }
}

/// A reader of the quick start, with a clone, the programs, and a kubeconfig of their own.
struct Reader {
    home: Scratch,
    blocks: Vec<String>,
}

impl Reader {
    fn new(site: &Site) -> Self {
        let home = Scratch::new().unwrap();
        home.write("kubeconfig", fs::read(&site.kubectl.kubeconfig).unwrap()).unwrap();
        for example in ["examples/kanidm-traefik.yaml", "examples/identities.yaml"] {
            let mut text = fs::read_to_string(repository(example)).unwrap();
            if *IMAGE != kaniward_api::kanidm::DEFAULT_IMAGE {
                text = text.replace("\n  domain:", &format!("\n  image: {}\n  domain:", *IMAGE));
            }
            home.write(example, text).unwrap();
        }
        fs::create_dir(home.join("bin")).unwrap();
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_kaniward"), home.join("bin/kaniward")).unwrap();
        std::os::unix::fs::symlink(kaniward_harness::tools::find("kubectl").unwrap(), home.join("bin/kubectl"))
            .unwrap();
        let page = fs::read_to_string(repository("docs/quick-start.md")).unwrap();
        let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned());
        // The first builds the image and installs the chart, which every test here does in the lab's way.
        Self { home, blocks: blocks.skip(1).collect() }
    }

    /// Runs the next block of commands, which must be the one with these words, and returns its output.
    #[track_caller]
    fn follow(&mut self, words: &str) -> String {
        let block = self.blocks.remove(0);
        assert!(block.contains(words), "the next block is:\n{block}");
        let mut shell = Command::new("bash");
        shell.args(["-euo", "pipefail", "-c", &block]).current_dir(self.home.join("")).env_clear();
        shell.env("PATH", format!("{}:/usr/bin:/bin", self.home.join("bin").display()));
        shell.env("HOME", self.home.join("")).env("KUBECONFIG", self.home.join("kubeconfig"));
        let reply = Reply::from(shell.output().unwrap());
        assert!(reply.ok, "{block}\n{}{}", reply.stdout, reply.stderr);
        reply.stdout
    }
}

fn the_quick_start_works_to_the_letter() {
    let mut site = Site::new("quick-start");
    let mut reader = Reader::new(&site);
    site.run(&format!("delete namespace {} --wait=false", site.kubectl.namespace));
    site.kubectl = site.kubectl.within("identity");
    site.kanidm_kubectl = site.kubectl.clone();
    let traefik = Traefik::start(&site.kubectl, "identity");
    reader.follow("openssl req");
    reader.follow("kubectl wait");
    site.tls.certificate = site.secret("idm-tls", "tls.crt");
    assert_eq!(site.run("get pods -o jsonpath={..spec.containers[0].image}"), format!("{0} {0}", *IMAGE));
    assert_eq!(site.endpoints().len(), 1);

    let browser = || Browser::new(traefik.address, &site.tls.certificate);
    eventually("the route", || browser().get("/status")).unwrap();
    let password = site.password("idm_admin").unwrap();
    for _ in 0..20 {
        browser().without_cookies().log_in("idm_admin", &password).unwrap();
    }

    let output = reader.follow("reset-link");
    let link = output.lines().find(|line| line.contains("/ui/reset")).unwrap();
    // It was made on the preferred writer, and a person takes longer than replication does.
    let totp = eventually("the link to work", || browser().follow_reset_link(link)).unwrap();
    let secret = site.secret("wiki-kanidm-oauth2-credentials", "CLIENT_SECRET");
    let log_in = || browser().log_in_to_wiki("example-user", &totp, &secret).map(|claims| claims["email"].clone());
    assert_eq!(log_in().unwrap(), "user@example.com");
    let has_credential = |pod| anyhow::Ok(block_on(site.client(pod)?.server.has_credential("example-user"))?);
    until("the password to spread", || Ok(has_credential(PODS[0])? && has_credential(PODS[1])?)).unwrap();

    let first = site.endpoints();
    reader.follow("kubectl delete pod");
    let killed = Instant::now();
    eventually("the next login", log_in).unwrap();
    eprintln!("a login worked {:.1?} after the kill", killed.elapsed());
    assert!(site.endpoints().len() == 1 && site.endpoints() != first);

    reader.follow("kaniward backup");
    site.await_ready();
    site.create_person(PODS[0], "later");
    reader.follow("KanidmRestore");
    assert!(!site.has_person(PODS[0], "later").unwrap());
    assert_eq!(eventually("a login after the restore", log_in).unwrap(), "user@example.com");
    assert_eq!(reader.blocks, [""; 0]);

    // A roll moves clients once, before their server stops, so no request finds nobody.
    let moves = || site.events("ServerActivated").matches("is about to stop").count();
    let before = moves();
    site.change(&json!({"env": [{"name": "TZ", "value": "Etc/UTC"}]}));
    let is_rolled = |kanidm: &Value| {
        let ready = &kanidm["status"]["conditions"][0];
        ready["reason"] == "Ready" && ready["observedGeneration"] == kanidm["metadata"]["generation"]
    };
    until("the roll", || {
        browser().get("/status").unwrap();
        Ok(is_rolled(&site.kubectl.get(IDM)?))
    })
    .unwrap();
    assert_eq!(moves(), before + 1, "{}", site.events("ServerActivated"));
}

fn affinity_spreads_the_clients_of_a_sticky_proxy() {
    let site = Site::new("sticky");
    let (traefik, mut annotations) = site.start_traefik();
    annotations[format!("{PREFIX}.sticky.cookie")] = json!("true");
    let spec = json!({
        "ingress": {},
        "service": {"routing": "Affinity", "annotations": annotations},
        "trustedProxies": {"https": {"protocol": "XForwardedFor", "cidrs": ["10.244.0.0/16"]}},
    });
    site.apply(&merged(replicas(2), &json!({"spec": spec})));
    site.await_ready();

    let browser = || Browser::new(traefik.address, &site.tls.certificate);
    let password = site.password("idm_admin").unwrap();
    // Without the cookie, the steps of a login alternate between the servers. This is what Active is for.
    let is_split = || {
        browser()
            .without_cookies()
            .log_in("idm_admin", &password)
            .is_err_and(|error| error.to_string().contains("session"))
    };
    until("the proxy to know both servers", || Ok(is_split())).unwrap();
    for _ in 0..20 {
        browser().log_in("idm_admin", &password).unwrap();
    }
    browser().log_in("nobody", PASSWORD).unwrap_err();

    // The proxy connects from the node's address, and the client from loopback.
    for pod in &PODS[..2] {
        let log = site.run(&format!("logs {pod}"));
        let is_forwarded = |line: &&str| line.contains("10.244.0.1:") && line.contains("127.0.0.1");
        assert!(log.lines().filter(is_forwarded).count() >= 20, "{}", &log[log.len() - 3000..]);
    }
}
