//! The guides for applications, followed with the real programs.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    process::Command,
};

use kaniward_harness::{
    ControlPlane, Process, Scratch, TestCertificate, eventually, free_port, http_get, repository, until,
};
use serde_json::{Value, json};

use crate::{
    browser::{App, Browser, Totp},
    cluster::Site,
    identities::{applied, ready},
};

crate::tests![oauth2_proxy_and_the_api_server_let_in_the_members_of_a_group];

/// The program.
pub const VARIABLE: &str = "KANIWARD_E2E_OAUTH2_PROXY";

/// The block of YAML in the guides that starts with a comment with this file name.
fn from_guide(file: &str) -> String {
    let page = fs::read_to_string(repository("docs/applications.md")).unwrap();
    page.split_once(&format!("```yaml\n# {file}\n")).unwrap().1.split("```").next().unwrap().to_owned()
}

/// A Kanidm at an origin on loopback, where programs on this machine find it, and a person with credentials.
struct Company {
    site: Site,
    origin: String,
    address: SocketAddr,
    totp: Totp,
    scratch: Scratch,
    _tunnel: Process,
}

impl Company {
    fn new() -> Self {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port().unwrap()));
        let origin = format!("https://localhost:{}", address.port());
        let mut site = Site::new("guides");
        site.tls = TestCertificate::new("localhost").unwrap();
        site.put_tls_secret();
        site.apply(&json!({"spec": {"domain": "localhost", "origin": origin}}));
        site.await_ready();
        let scratch = Scratch::new().unwrap();
        let mut command = site.kubectl.command();
        command.args(["port-forward", "--address=127.0.0.1", "service/idm", &format!("{}:8443", address.port())]);
        let tunnel = Process::spawn(&mut command, scratch.join("tunnel.log")).unwrap();

        applied(&site.kubectl, &site.person("ada", &json!({"personAttributes": {"mail": ["ada@example.com"]}})));
        site.apply_all(&["staff", "operators"].map(|name| site.group(name, &json!({"members": ["ada"]}))));
        let link = site.kaniward("reset-link ada", "");
        let totp =
            eventually("the link", || Browser::at(&origin, address, &site.tls.certificate).follow_reset_link(&link));
        Self { site, origin, address, totp: totp.unwrap(), scratch, _tunnel: tunnel }
    }

    fn browser(&self) -> Browser {
        Browser::at(&self.origin, self.address, &self.site.tls.certificate)
    }

    fn leave(&self, group: &str) {
        applied(&self.site.kubectl, &self.site.group(group, &json!({"members": []})));
    }
}

fn oauth2_proxy_and_the_api_server_let_in_the_members_of_a_group() {
    let company = Company::new();
    let site = &company.site;
    // These two programs are not run, but their manifests must give them a whole configuration.
    for (name, secret, key) in
        [("grafana", "grafana-oauth", "GF_AUTH_GENERIC_OAUTH_TOKEN_URL"), ("argocd", "argocd-oidc", "ISSUER_URL")]
    {
        site.kubectl.feed("apply -f -", &from_guide(&format!("{name}.yaml"))).unwrap();
        ready(&site.kubectl, &format!("oauth2/{name}"));
        assert!(site.secret(secret, key).starts_with(&format!("{}/oauth2/", company.origin)));
    }
    site.kubectl.patch("oauth2/grafana", &json!({"spec": {"secretName": "moved"}})).unwrap();
    site.kubectl.await_gone("secret/grafana-oauth").unwrap();
    assert_eq!(site.secret("moved", "CLIENT_ID"), "grafana");
    use_kubectl(&company);
    use_oauth2_proxy(&company);
}

fn use_oauth2_proxy(company: &Company) {
    let Company { site, scratch, totp, .. } = company;
    let port = free_port().unwrap();
    let front = format!("http://127.0.0.1:{port}");
    site.kubectl
        .feed("apply -f -", &from_guide("oauth2-proxy.yaml").replace("https://app.example.com", &front))
        .unwrap();
    ready(&site.kubectl, "oauth2/app");
    let mut command = Command::new(std::env::var_os(VARIABLE).unwrap());
    command.env_clear().env("OAUTH2_PROXY_COOKIE_SECRET", "0123456789abcdef");
    command.arg("--config").arg(scratch.write("proxy.cfg", site.secret("app-proxy", "oauth2-proxy.cfg")).unwrap());
    command.arg("--provider-ca-file").arg(scratch.write("ca.crt", &site.tls.authority).unwrap());
    command.args([&format!("--http-address=127.0.0.1:{port}"), "--upstream=static://200", "--cookie-secure=false"]);
    let mut proxy = Process::spawn(&mut command, scratch.join("proxy.log")).unwrap();
    proxy.await_ready(|| http_get(port, "/ping")).unwrap();

    let visit = || {
        let mut browser = company.browser();
        let kanidm = browser.redirect(&format!("{front}/oauth2/start"))?;
        let back = browser.authorize(kanidm.as_str(), "ada", totp)?;
        browser.get(back.as_str())?;
        anyhow::Ok((browser.get(&format!("{front}/"))?, browser.get(&format!("{front}/oauth2/userinfo"))?))
    };
    let (page, info) = visit().unwrap_or_else(|error| panic!("{error}\n{}", proxy.output()));
    assert!(page == "Authenticated" && info.contains("ada@example.com"), "{page} {info}");
    company.leave("staff");
    let refusal = visit().unwrap_err().to_string();
    assert!(refusal.contains("Access Denied"), "{refusal}");
}

fn use_kubectl(company: &Company) {
    let Company { site, scratch, totp, origin, .. } = company;
    site.kubectl.feed("apply -f -", &from_guide("kubernetes.yaml")).unwrap();
    ready(&site.kubectl, "oauth2/kubernetes");
    let mut settings: Value =
        serde_saphyr::from_str(&from_guide("authentication.yaml").replace("https://idm.example.com", origin)).unwrap();
    settings["jwt"][0]["issuer"]["certificateAuthority"] = json!(site.tls.authority);
    let file = scratch.write("authentication.json", settings.to_string()).unwrap();
    let plane = ControlPlane::start_with(&[format!("--authentication-config={}", file.display())]).unwrap();
    plane.kubectl.feed("apply -f -", &from_guide("binding.yaml")).unwrap();

    let kubectl = App { id: "kubernetes", secret: None, back: "http://localhost:8000/", scope: "openid profile" };
    let list = || {
        let token = company.browser().tokens(&kubectl, "ada", totp).unwrap()["id_token"].take();
        plane.kubectl.attempt(&format!("get namespaces --token={}", token.as_str().unwrap()), "").unwrap()
    };
    let outcome = until("the API server to know the issuer", || Ok(list().stdout.contains("kube-system")));
    assert!(outcome.is_ok(), "{:?}", list());
    company.leave("operators");
    let refusal = list().stderr;
    assert!(refusal.contains("User \"kanidm:ada\" cannot list"), "{refusal}");
}
