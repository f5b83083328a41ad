//! Real object stores, each with one bucket called `backups`.

use std::{
    io::Write,
    net::{Ipv4Addr, TcpStream},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{Process, Scratch, TestCertificate, free_port, tools::find_store_tool};

fn output(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().context("it has no input")?.write_all(input)?;
    let output = child.wait_with_output()?;
    ensure!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&[output.stderr, output.stdout].concat())
    );
    Ok(output.stdout)
}

/// MinIO. Its administrator is `root`, and each user's secret key is [`Minio::secret_key`].
pub struct Minio {
    /// Its URL.
    pub endpoint: String,
    /// The port in that.
    pub port: u16,
    _process: Process,
    scratch: Scratch,
}

impl Minio {
    /// Starts it on one of this machine's addresses, with TLS if there is a certificate.
    pub fn start(host: &str, tls: Option<&TestCertificate>) -> Result<Self> {
        let scratch = Scratch::new()?;
        let port = free_port()?;
        if let Some(tls) = tls {
            scratch.write("certs/public.crt", &tls.certificate)?;
            scratch.write("certs/private.key", &tls.key)?;
        }
        let mut command = Command::new(find_store_tool("minio")?);
        command.args(["server", "--quiet", "--address", &format!("{host}:{port}"), "--certs-dir"]);
        command.args([scratch.join("certs"), scratch.join("data")]).env("HOME", scratch.join(""));
        command.envs([("MINIO_ROOT_USER", "root"), ("MINIO_ROOT_PASSWORD", &Self::secret_key("root"))]);
        command.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_CI_CD", "on")]);
        command.env("MINIO_KMS_SECRET_KEY", "backups:MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=");
        let mut process = Process::spawn(&mut command, scratch.join("log"))?;
        process.await_ready(|| Ok(TcpStream::connect((host, port))?))?;
        let endpoint = format!("{}://{host}:{port}", if tls.is_some() { "https" } else { "http" });
        let minio = Self { endpoint, port, _process: process, scratch };
        crate::eventually("the bucket", || minio.run("mb --ignore-existing store/backups"))?;
        Ok(minio)
    }

    /// The secret key of a user.
    pub fn secret_key(user: &str) -> String {
        format!("{user}-secret-key")
    }

    /// The values of a Secret with a user's keys.
    pub fn credentials(user: &str) -> Value {
        json!({"AWS_ACCESS_KEY_ID": user, "AWS_SECRET_ACCESS_KEY": Self::secret_key(user)})
    }

    fn client(&self, arguments: &str, input: &[u8]) -> Result<Vec<u8>> {
        let mut command = Command::new(find_store_tool("mc")?);
        command.args(["--quiet", "--insecure", "--config-dir"]).arg(self.scratch.join("mc")).args(arguments.split(' '));
        let url = self.endpoint.replace("://", &format!("://root:{}@", Self::secret_key("root")));
        output(command.env("MC_HOST_store", url).env("MC_UPDATE", "off"), input)
    }

    /// Runs MinIO's own client, which knows the server as `store`.
    pub fn run(&self, arguments: &str) -> Result<String> {
        Ok(String::from_utf8(self.client(arguments, b"")?)?)
    }

    /// Makes a user who may take only these actions, such as `PutObject`.
    pub fn add_user(&self, user: &str, actions: &[&str]) -> Result<()> {
        let actions: Vec<_> = actions.iter().map(|action| format!("s3:{action}")).collect();
        let statement = json!({"Effect": "Allow", "Action": actions, "Resource": ["arn:aws:s3:::*"]});
        let policy = self
            .scratch
            .write("policy.json", json!({"Version": "2012-10-17", "Statement": [statement]}).to_string())?;
        self.run(&format!("admin user add store {user} {}", Self::secret_key(user)))?;
        self.run(&format!("admin policy create store {user} {}", policy.display()))?;
        self.run(&format!("admin policy attach store {user} --user {user}")).map(drop)
    }

    /// The key of every object, in order.
    pub fn keys(&self) -> Result<Vec<String>> {
        let listed = self.run("--json ls --recursive store/backups")?;
        let key = |line| Ok(serde_json::from_str::<Value>(line)?["key"].as_str().context("no key")?.to_owned());
        listed.lines().map(key).collect()
    }

    /// An object.
    pub fn get(&self, key: &str) -> Result<Vec<u8>> {
        self.client(&format!("cat store/backups/{key}"), b"")
    }

    /// Writes or overwrites an object.
    pub fn put(&self, key: &str, content: &[u8]) -> Result<()> {
        let file = self.scratch.write("object", content)?;
        self.run(&format!("cp {} store/backups/{key}", file.display())).map(drop)
    }

    /// The key of the payload of the backup with this id.
    pub fn payload_key(&self, id: &str) -> Result<String> {
        self.keys()?.into_iter().find(|key| key.contains(&format!("{id}/payload/"))).context("it has no payload")
    }

    /// Flips a bit in the middle of a backup's payload.
    pub fn corrupt(&self, id: &str) -> Result<()> {
        let key = self.payload_key(id)?;
        let mut content = self.get(&key)?;
        let middle = content.len() / 2;
        content[middle] ^= 1;
        self.put(&key, &content)
    }
}

/// Garage, on loopback, in the region `garage`.
pub struct Garage {
    /// Its URL.
    pub endpoint: String,
    /// The values of a Secret with keys that may do anything.
    pub credentials: Value,
    _process: Process,
    _scratch: Scratch,
}

impl Garage {
    /// Starts it.
    pub fn start() -> Result<Self> {
        let scratch = Scratch::new()?;
        let address = format!("{}:{}", Ipv4Addr::LOCALHOST, free_port()?);
        let rpc = format!("{}:{}", Ipv4Addr::LOCALHOST, free_port()?);
        let id = format!("GK{}", "1".repeat(24));
        let secret = "2".repeat(64);
        let config = format!(
            "metadata_dir = {}\ndata_dir = {}\ndb_engine = 'sqlite'\nreplication_factor = 1\nrpc_bind_addr = '{rpc}'\n\
             rpc_public_addr = '{rpc}'\nrpc_secret = '{secret}'\n[s3_api]\ns3_region = 'garage'\napi_bind_addr = '{address}'\n",
            json!(scratch.join("meta")),
            json!(scratch.join("data")),
        );
        let config = scratch.write("garage.toml", config)?;
        let program = find_store_tool("garage")?;
        let run =
            |arguments: &str| output(Command::new(&program).arg("-c").arg(&config).args(arguments.split(' ')), b"");
        let mut process =
            Process::spawn(Command::new(&program).arg("-c").arg(&config).arg("server"), scratch.join("log"))?;
        process.await_ready(|| run("status"))?;
        let node = String::from_utf8(run("node id --quiet")?)?;
        run(&format!("layout assign --zone lab --capacity 1G {node:.16}"))?;
        run("layout apply --version 1")?;
        run("bucket create backups")?;
        run(&format!("key import --yes {id} {secret}"))?;
        run(&format!("bucket allow --read --write backups --key {id}"))?;
        let credentials = json!({"AWS_ACCESS_KEY_ID": id, "AWS_SECRET_ACCESS_KEY": secret});
        Ok(Self { endpoint: format!("http://{address}"), credentials, _process: process, _scratch: scratch })
    }
}
