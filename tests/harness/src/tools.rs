//! Finding the programs of a control plane and the object stores, or installing them into a cache.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io::{self, IsTerminal, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};

const KUBERNETES: &str = "1.34.3";
const ETCD: &str = "3.6.5";
const HELM: &str = "4.2.0";

/// Each program, and its conda-forge package.
const PROGRAMS: [(&str, &str); 4] = [
    ("etcd", "etcd"),
    ("kube-apiserver", "kubernetes-server=1.34"),
    ("kubectl", "kubernetes-client=1.34"),
    ("helm", "kubernetes-helm"),
];

/// The same for the tests of repositories.
const STORE_PROGRAMS: [(&str, &str); 5] =
    [("minio", "minio-server"), ("mc", "minio-client"), ("garage", "garage"), ("age", "age"), ("age-keygen", "age")];

/// The path of `minio`, `mc`, `garage`, `age` or `age-keygen`. They come from conda-forge, since `mc` on `PATH` may well
/// be another program.
pub fn find_store_tool(program: &str) -> Result<PathBuf> {
    let cache = cache()?.with_file_name(".stores");
    fs::create_dir_all(cache.join("bin"))?;
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?;
    let path = cache.join("bin").join(program);
    if !path.is_file() {
        let conda = conda().context("the tests of repositories need micromamba, mamba or conda on PATH")?;
        install_from_conda(&conda, &cache, &STORE_PROGRAMS)?;
    }
    Ok(path)
}

fn conda() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(on_path)
}

/// The path of `etcd`, `kube-apiserver`, `kubectl` or `helm`.
///
/// It is taken from `KUBEBUILDER_ASSETS` or `PATH`, or else from the cache, which is filled from
/// conda-forge if micromamba, mamba or conda is there, and from the official releases if not.
pub fn find(program: &str) -> Result<PathBuf> {
    let folders = env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from);
    if let Some(path) = in_folders(program, folders).or_else(|| on_path(program)) {
        return Ok(path);
    }
    let cache = cache()?;
    fs::create_dir_all(&cache)?;
    // Tests run side by side, and only one should install.
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?;
    if let Some(path) = in_folders(program, [cache.join("bin")]) {
        return Ok(path);
    }
    fs::create_dir_all(cache.join("bin"))?;
    match conda().map(|conda| install_from_conda(&conda, &cache, &PROGRAMS)) {
        Some(Ok(())) => {}
        outcome => {
            if let Some(Err(error)) = outcome {
                progress(&format!("{error:#}; trying the official release instead"));
            }
            Release::of(program)?.install(&cache.join("bin").join(program))?;
        }
    }
    in_folders(program, [cache.join("bin")]).with_context(|| format!("{program} is still not in {}", cache.display()))
}

/// A program on `PATH`.
pub fn on_path(program: &str) -> Option<PathBuf> {
    in_folders(program, env::split_paths(&env::var_os("PATH")?))
}

fn in_folders(program: &str, folders: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    folders.into_iter().map(|folder| folder.join(program)).find(|path| path.is_file())
}

fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.context("set HOME or XDG_CACHE_HOME")?.join(format!("kaniward/kubernetes-{KUBERNETES}")))
}

/// Written past the test runner's capture, since a silent download looks like a hang.
fn progress(message: &str) {
    writeln!(io::stderr(), "{message}").ok();
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status =
        command.stdin(Stdio::null()).stdout(io::stderr()).status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}

fn install_from_conda(conda: &Path, cache: &Path, programs: &[(&str, &str)]) -> Result<()> {
    let prefix = cache.join("conda");
    progress(&format!("Installing programs for the tests from conda-forge into {} (once)", prefix.display()));
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    let packages = programs.iter().map(|(_, package)| package);
    run(Command::new(conda)
        .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(&prefix)
        .args(packages))?;
    // The links come last, so that an interrupted installation is never taken for a whole one.
    for (program, _) in programs {
        let link = cache.join("bin").join(program);
        fs::remove_file(&link).ok();
        std::os::unix::fs::symlink(prefix.join("bin").join(program), link)?;
    }
    Ok(())
}

/// An official download.
struct Release {
    url: String,
    checksums_url: String,
    /// The program's path inside the download, if that is an archive.
    member: Option<String>,
}

impl Release {
    fn of(program: &str) -> Result<Self> {
        let architecture = match (env::consts::OS, env::consts::ARCH) {
            ("linux", "x86_64") => "amd64",
            ("linux", "aarch64") => "arm64",
            _ => bail!(
                "there is no official control plane for this system. Put {program} on PATH or in KUBEBUILDER_ASSETS"
            ),
        };
        Ok(match program {
            "etcd" => {
                let base = format!("https://github.com/etcd-io/etcd/releases/download/v{ETCD}");
                let name = format!("etcd-v{ETCD}-linux-{architecture}");
                Self {
                    url: format!("{base}/{name}.tar.gz"),
                    checksums_url: format!("{base}/SHA256SUMS"),
                    member: Some(format!("{name}/etcd")),
                }
            }
            "helm" => {
                let url = format!("https://get.helm.sh/helm-v{HELM}-linux-{architecture}.tar.gz");
                Self {
                    checksums_url: format!("{url}.sha256sum"),
                    url,
                    member: Some(format!("linux-{architecture}/helm")),
                }
            }
            _ => {
                let url = format!("https://dl.k8s.io/release/v{KUBERNETES}/bin/linux/{architecture}/{program}");
                Self { checksums_url: format!("{url}.sha256"), url, member: None }
            }
        })
    }

    fn install(&self, destination: &Path) -> Result<()> {
        progress(&format!("Downloading {} (once)", self.url));
        let work = tempfile::tempdir_in(destination.parent().context("no parent")?)?;
        let fetch = |url: &str, name: &str| {
            let path = work.path().join(name);
            let meter = if io::stderr().is_terminal() { "--progress-bar" } else { "--no-progress-meter" };
            let arguments = ["--fail", "--location", meter, "--retry", "2", url, "--output"];
            run(Command::new("curl").args(arguments).arg(&path))
                .map(|()| path)
                .with_context(|| format!("cannot download {url}"))
        };
        let checksums = fs::read_to_string(fetch(&self.checksums_url, "checksums")?)?;
        let mut download = fetch(&self.url, "download")?;

        let file = self.url.rsplit('/').next().unwrap_or_default();
        // A list has a name on each line. A file for one download may have none.
        let line = checksums.lines().find(|line| line.ends_with(file) || !line.contains(' '));
        let expected = line
            .and_then(|line| line.split(' ').next())
            .with_context(|| format!("{} does not list {file}", self.checksums_url))?;
        let actual = kaniward_certs::sha256(&fs::read(&download)?);
        ensure!(actual == expected, "{file} has the checksum {actual}, but {expected} was published");

        if let Some(member) = &self.member {
            let arguments: [OsString; 5] =
                ["-xzf".into(), download.into(), "-C".into(), work.path().into(), member.into()];
            run(Command::new("tar").args(arguments))?;
            download = work.path().join(member);
        }
        fs::set_permissions(&download, fs::Permissions::from_mode(0o755))?;
        Ok(fs::rename(download, destination)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Publishes an archive in a folder, with the checksum that `publish` makes of the true one.
    fn install(publish: impl Fn(String) -> String) -> Result<String> {
        let site = tempfile::tempdir()?;
        let at = |name: &str| site.path().join(name);
        fs::write(at("tool"), "the program")?;
        run(Command::new("tar").current_dir(site.path()).args(["-czf", "tool.tar.gz", "tool"]))?;
        fs::write(at("sums"), publish(kaniward_certs::sha256(&fs::read(at("tool.tar.gz"))?)))?;
        let url = |name| format!("file://{}", at(name).display());
        let outcome = Release { url: url("tool.tar.gz"), checksums_url: url("sums"), member: Some("tool".to_owned()) }
            .install(&at("installed"));
        assert_eq!(at("installed").exists(), outcome.is_ok());
        outcome.and_then(|()| Ok(fs::read_to_string(at("installed"))?))
    }

    #[test]
    fn a_download_is_installed_if_its_checksum_is_the_published_one() {
        assert_eq!(install(|sum| sum).unwrap(), "the program");
        assert_eq!(install(|sum| format!("00  other.zip\n{sum}  tool.tar.gz\n")).unwrap(), "the program");
    }

    #[test]
    fn any_other_is_refused() {
        let error = install(|_| "00  tool.tar.gz".to_owned()).unwrap_err();
        assert!(error.to_string().ends_with("but 00 was published"), "{error}");
    }
}
