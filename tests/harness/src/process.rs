//! Child processes and folders that go away with their owner, even if that is killed.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::eventually;

/// A shell that runs `script` when this process ends, however it ends: its input is then closed.
struct Watchdog(Child);

impl Watchdog {
    fn new(script: &str, argument: impl AsRef<OsStr>) -> Result<Self> {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read -r _; {script}"), "kaniward-watchdog"]).arg(argument);
        // In a group of its own, Ctrl-C does not reach it.
        Ok(Self(shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// A temporary folder.
pub struct Scratch {
    folder: tempfile::TempDir,
    _watchdog: Watchdog,
}

impl Scratch {
    /// Makes one.
    pub fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("kaniward-").tempdir()?;
        // The processes that write here are being killed at the same moment, so it may take two tries.
        Ok(Self { _watchdog: Watchdog::new(r#"rm -rf "$1" || rm -rf "$1""#, folder.path())?, folder })
    }

    /// A path inside it.
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file inside it, all at once, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.join(name);
        let staged = self.join(format!("{name}.staged"));
        fs::create_dir_all(path.parent().context("no parent")?)?;
        fs::write(&staged, content)?;
        fs::rename(staged, &path)?;
        Ok(path)
    }
}

/// A running program, with its output in a file.
pub struct Process {
    child: Child,
    log: PathBuf,
    _watchdog: Watchdog,
}

impl Process {
    /// Starts `command` in a process group of its own, so that its children end with it.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let output = File::create(&log)?;
        command.process_group(0).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { _watchdog: Watchdog::new(r#"kill -s KILL -- "-$1""#, child.id().to_string())?, child, log })
    }

    /// Waits for `attempt` to succeed, but not for a program that has ended.
    pub fn await_ready<T>(&mut self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let outcome = eventually("it to be ready", || match self.child.try_wait()? {
            Some(status) => Ok(Err(status)),
            None => attempt().map(Ok),
        });
        match outcome.with_context(|| self.tail())? {
            Ok(value) => Ok(value),
            Err(status) => bail!("it ended ({status}). {}", self.tail()),
        }
    }

    /// All that it has written.
    pub fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    fn tail(&self) -> String {
        let output = self.output();
        let lines: Vec<_> = output.lines().collect();
        format!("{} ends with:\n{}", self.log.display(), lines[lines.len().saturating_sub(30)..].join("\n"))
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends SIGTERM.
    pub fn ask_to_stop(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), Signal::TERM)?)
    }

    /// Suspends it, or lets it go on.
    pub fn freeze(&self, is_frozen: bool) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), if is_frozen { Signal::STOP } else { Signal::CONT })?)
    }

    /// Its resident memory.
    pub fn resident_kib(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        Ok(status
            .split_once("VmRSS:")
            .and_then(|(_, rest)| rest.split_whitespace().next())
            .context("it has ended")?
            .parse()?)
    }

    /// Sends SIGTERM, and waits for the end.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.ask_to_stop()?;
        eventually("it to stop", || self.child.try_wait()?.context("still running"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.tail());
        }
        if matches!(self.child.try_wait(), Ok(None)) {
            kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
            self.child.wait().ok();
        }
    }
}

/// The body of a plain HTTP GET on loopback. Any status but 200 is an error that holds the body.
pub fn http_get(port: u16, path: &str) -> Result<String> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    let (head, body) = reply.split_once("\r\n\r\n").context("not HTTP")?;
    anyhow::ensure!(head.split(' ').nth(1) == Some("200"), "{}", body.trim());
    Ok(body.to_owned())
}
