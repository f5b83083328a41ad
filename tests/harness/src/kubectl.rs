//! The real kubectl, since what it sends for a replace or a forced apply is part of what is tested.
//!
//! Reading, and the writes that only set a test up, go straight to the API server where they can.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use axum::http::{Method, StatusCode};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{Response, Scratch, direct, eventually, repository, tools, until};

/// kubectl, for one cluster and one namespace.
#[derive(Clone)]
pub struct Kubectl {
    program: PathBuf,
    /// The cluster.
    pub kubeconfig: PathBuf,
    /// The namespace.
    pub namespace: String,
}

/// What a program said.
#[derive(Debug)]
pub struct Reply {
    /// Whether it succeeded.
    pub ok: bool,
    /// Its exit code.
    pub code: Option<i32>,
    /// Its results.
    pub stdout: String,
    /// Its warnings and errors.
    pub stderr: String,
}

impl From<Output> for Reply {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            ok: output.status.success(),
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Kubectl {
    /// For the default namespace.
    pub fn new(kubeconfig: PathBuf) -> Result<Self> {
        Ok(Self { program: tools::find("kubectl")?, kubeconfig, namespace: "default".to_owned() })
    }

    /// For another namespace.
    #[must_use]
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    /// Creates a namespace, and returns a kubectl for it.
    pub fn new_namespace(&self, namespace: &str) -> Result<Self> {
        self.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}))?;
        Ok(self.within(namespace))
    }

    /// The bare command.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.kubeconfig.with_extension("cache"));
        // It lives for a moment, and Go's collector and idle threads would be a third of its cost.
        command.env("GOGC", "400").env("GOMAXPROCS", "1");
        command.args(["--namespace", &self.namespace]);
        command
    }

    /// Runs it with arguments that are separated by spaces, whatever the outcome.
    pub fn attempt(&self, arguments: &str, input: &str) -> Result<Reply> {
        let run = || converse(self.command().args(arguments.split(' ')), input);
        if !arguments.starts_with("replace") {
            return run();
        }
        // A replace first reads the object's version, and a controller may write the status before it is sent.
        eventually("a replace without a conflict", || match run() {
            Ok(reply) if reply.stderr.contains("the object has been modified") => bail!(reply.stderr),
            outcome => Ok(outcome),
        })?
    }

    /// Sends one request without kubectl, whatever the outcome. A null body is none.
    pub fn request(&self, method: Method, path: &str, body: &Value) -> Result<Response> {
        direct::send(&self.kubeconfig, method, path, body)
    }

    fn collection_of(&self, object: &Value) -> Result<String> {
        let kind = object["kind"].as_str().context("the object has no kind")?;
        direct::collection(&self.namespace, kind).with_context(|| format!("it takes kubectl to send a {kind}"))
    }

    /// Creates an object without kubectl, and returns it as it was stored.
    pub fn create(&self, object: &Value) -> Result<Value> {
        self.request(Method::POST, &self.collection_of(object)?, object)?.into_object()
    }

    /// Asks without kubectl whether an object could be created.
    pub fn dry_run(&self, object: &Value) -> Result<Response> {
        self.request(Method::POST, &format!("{}?dryRun=All", self.collection_of(object)?), object)
    }

    /// Sends what `apply --server-side --force-conflicts` would, and returns the object as it was stored.
    pub fn apply(&self, object: &Value) -> Result<Value> {
        let name = object["metadata"]["name"].as_str().context("the object has no name")?;
        let path = format!("{}/{name}?fieldManager=kubectl&force=true", self.collection_of(object)?);
        self.request(Method::PATCH, &path, object)?.into_object()
    }

    /// Asks without kubectl for a target such as `kanidm/idm` to be deleted, and does not wait for it to go.
    pub fn delete(&self, target: &str) -> Result<()> {
        let path =
            direct::path(&self.namespace, target).with_context(|| format!("it takes kubectl to find {target}"))?;
        self.request(Method::DELETE, &path, &Value::Null)?.into_object().map(drop)
    }

    /// Runs `kubectl kaniward`, with the folder of that program as the path.
    pub fn plugin(&self, program: &Path, arguments: &str, input: &str) -> Result<Reply> {
        let mut command = Command::new(&self.program);
        command.env_clear().env("PATH", program.parent().context("no folder")?).current_dir(repository(""));
        command.args(["kaniward", "-n", &self.namespace, "--kubeconfig"]).arg(&self.kubeconfig);
        converse(command.args(arguments.split(' ')), input)
    }

    /// Runs it with input, and expects success.
    pub fn feed(&self, arguments: &str, input: &str) -> Result<Reply> {
        let reply = self.attempt(arguments, input)?;
        ensure!(reply.ok, "kubectl {arguments}: {}", reply.stderr);
        Ok(reply)
    }

    /// Runs it, and returns its output.
    pub fn run(&self, arguments: &str) -> Result<String> {
        Ok(self.feed(arguments, "")?.stdout)
    }

    /// Sends an object with a verb such as `create` or `replace --force`, whatever the outcome.
    pub fn offer(&self, verb: &str, object: &Value) -> Result<Reply> {
        self.attempt(&format!("{verb} -f -"), &object.to_string())
    }

    /// Sends an object, and expects success.
    pub fn send(&self, verb: &str, object: &Value) -> Result<Reply> {
        self.feed(&format!("{verb} -f -"), &object.to_string())
    }

    /// Sends a merge patch for an object such as `kanidm/idm`, whatever the outcome.
    pub fn offer_patch(&self, target: &str, patch: &Value) -> Result<Reply> {
        self.attempt(&format!("patch {target} --type=merge --patch-file=/dev/stdin"), &patch.to_string())
    }

    /// Sends a merge patch, and returns the object as it was stored.
    pub fn patch(&self, target: &str, patch: &Value) -> Result<Value> {
        let (object, subresource) = match target.strip_suffix(" --subresource=status") {
            Some(object) => (object, "/status"),
            None => (target, ""),
        };
        if let Some(path) = direct::path(&self.namespace, object) {
            let path = format!("{path}{subresource}?fieldManager=kubectl-patch");
            let response = self.request(Method::PATCH, &path, patch)?;
            // It takes kubectl to find a person under the legacy CRD.
            if response.status != StatusCode::NOT_FOUND {
                return response.into_object().with_context(|| format!("patching {target}"));
            }
        }
        let reply = self.offer_patch(&format!("{target} -o json"), patch)?;
        ensure!(reply.ok, "patching {target}: {}", reply.stderr);
        Ok(serde_json::from_str(&reply.stdout)?)
    }

    /// An object, or a list of them.
    pub fn get(&self, target: &str) -> Result<Value> {
        self.get_opt(target)?.with_context(|| format!("{target} is not found"))
    }

    /// The same, or nothing if it does not exist.
    pub fn get_opt(&self, target: &str) -> Result<Option<Value>> {
        if let Some(found) = self.read_directly(target) {
            return Ok(found);
        }
        let reply = self.attempt(&format!("get {target} -o json"), "")?;
        if !reply.ok && reply.stderr.contains("(NotFound)") {
            return Ok(None);
        }
        ensure!(reply.ok, "kubectl get {target}: {}", reply.stderr);
        Ok(Some(serde_json::from_str(&reply.stdout)?))
    }

    /// Nothing if it takes kubectl, as for a person under the legacy CRD.
    #[expect(clippy::option_option, reason = "whether it could be read, and whether it exists")]
    fn read_directly(&self, target: &str) -> Option<Option<Value>> {
        match direct::path(&self.namespace, target) {
            Some(path) => direct::get(&self.kubeconfig, &path).ok(),
            None => direct::list(&self.kubeconfig, &direct::list_paths(&self.namespace, target)?).ok().map(Some),
        }
    }

    /// The text at a JSON pointer in an object, which is empty if that is absent.
    pub fn text(&self, target: &str, pointer: &str) -> Result<String> {
        Ok(self.get(target)?.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned())
    }

    /// The objects in a list such as `pods -l a=b`.
    pub fn list(&self, target: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(target)?["items"].take())?)
    }

    /// Whether an object exists, or any of several.
    pub fn has(&self, target: &str) -> Result<bool> {
        if let Some(found) = self.read_directly(target) {
            return Ok(found.is_some_and(|found| found["items"] != json!([])));
        }
        let each = |target: &str| direct::get(&self.kubeconfig, &direct::path(&self.namespace, target)?).ok();
        if let Some(found) = target.split(' ').map(each).collect::<Option<Vec<_>>>() {
            return Ok(found.iter().any(Option::is_some));
        }
        Ok(!self.run(&format!("get {target} --ignore-not-found -o name"))?.is_empty())
    }

    /// Creates or updates a Secret.
    pub fn put_secret(&self, name: &str, data: &Value) -> Result<()> {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
        self.apply(&secret).map(drop)
    }

    /// One value of a Secret.
    pub fn secret_value(&self, name: &str, key: &str) -> Result<String> {
        let secret = self.get(&format!("secret/{name}"))?;
        let value = secret["data"][key].as_str().with_context(|| format!("Secret {name} has no key {key}"))?;
        Ok(String::from_utf8(BASE64_STANDARD.decode(value)?)?)
    }

    /// Waits until an object passes a test, and returns it.
    pub fn await_that(&self, target: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(target, || {
            let object = self.get(target)?;
            ensure!(test(&object), "it is {object:#}");
            Ok(object)
        })
    }

    /// Waits until an object is gone.
    pub fn await_gone(&self, target: &str) -> Result<()> {
        until(&format!("{target} to be gone"), || Ok(!self.has(target)?))
    }

    /// Waits until a condition of the current generation has this reason, and returns its message.
    pub fn await_condition(&self, target: &str, type_: &str, reason: &str) -> Result<String> {
        eventually(&format!("{target} to have {type_} with reason {reason}"), || {
            let object = self.get(target)?;
            let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
            let generation = &object["metadata"]["generation"];
            let found = conditions
                .find(|c| c["type"] == type_ && c["reason"] == reason && c["observedGeneration"] == *generation);
            Ok(found
                .and_then(|found| found["message"].as_str())
                .with_context(|| format!("its status is {:#}", object["status"]))?
                .to_owned())
        })
    }
}

fn converse(command: &mut Command, input: &str) -> Result<Reply> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().context("no input")?.write_all(input.as_bytes())?;
    Ok(child.wait_with_output()?.into())
}

pub(crate) fn write_kubeconfig(
    scratch: &Scratch,
    name: &str,
    server: &str,
    authority: Option<&Path>,
    token: &str,
) -> Result<PathBuf> {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "kaniward",
        "contexts": [{"name": "kaniward", "context": {"cluster": "kaniward", "user": "kaniward"}}],
        "clusters": [{"name": "kaniward", "cluster": {"server": server, "certificate-authority": authority}}],
        "users": [{"name": "kaniward", "user": {"token": token}}],
    });
    scratch.write(name, config.to_string())
}
