//! Joiners, movers, leavers and applications on a real Kanidm, and what their tests share.

pub mod apps;
pub mod brake;
pub mod leavers;
pub mod renames;
pub mod story;
pub mod withdrawal;

use std::process::Command;

use kaniward_harness::{Reply, Scratch};
use serde_json::{Value, json};

use crate::{
    cluster::Site,
    identities::{ready, target},
};

/// Public keys whose private halves nobody has kept.
pub const SSH_KEYS: [&str; 2] = [
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIJhfEktIh8R1TaK5v3KriwFu5/qyHL+vzwtVsGzCDeLi example@laptop",
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGxcdjNEtrcvVsuQuuZZNzzhclANangwPPBjDSVG8kK4",
];

impl Site {
    /// Applies resources together, and returns the UUID of each once it is Ready.
    #[track_caller]
    pub fn apply_all(&self, objects: &[Value]) -> Vec<String> {
        self.kubectl.send("apply", &json!({"apiVersion": "v1", "kind": "List", "items": objects})).unwrap();
        objects.iter().map(|object| ready(&self.kubectl, &target(object))).collect()
    }

    /// The names of a group's members.
    pub fn members(&self, group: &str) -> Vec<String> {
        let members = self.entry(&format!("group/{group}"))["member"].take();
        let name = |member: &Value| member.as_str().unwrap().split('@').next().unwrap().to_owned();
        let mut names: Vec<_> = members.as_array().into_iter().flatten().map(name).collect();
        names.sort();
        names
    }

    /// Runs `ldapsearch` with the settings in a token's Secret, which a person's name and password may replace.
    ///
    /// This machine has no name for the Service, so the search runs where `/etc/hosts` is a file of the test's own.
    pub fn ldapsearch(&self, secret: &str, bind: Option<(&str, &str)>, filter: &str) -> Reply {
        let [url, base, own_name, token, authority] =
            ["url", "baseDn", "bindDn", "token", "ca.crt"].map(|key| self.secret(secret, key));
        let (name, password) = bind.unwrap_or((&own_name, &token));
        let host = url::Url::parse(&url).unwrap().host_str().unwrap().to_owned();
        let scratch = Scratch::new().unwrap();
        let address = self.kubectl.text("service/idm", "/spec/clusterIP").unwrap();
        let hosts = scratch.write("hosts", format!("{address} {host}\n")).unwrap();
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", r#"mount --bind "$0" /etc/hosts && exec "$@""#]).arg(hosts);
        command.args(["ldapsearch", "-LLL", "-x", "-H", &url, "-b", &base, "-D", name, "-w", password, filter, "name"]);
        command.env("LDAPTLS_CACERT", scratch.write("ca.crt", authority).unwrap()).env("LDAPTLS_REQCERT", "demand");
        command.output().unwrap().into()
    }
}
