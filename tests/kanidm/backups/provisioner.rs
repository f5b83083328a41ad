//! A stand-in for a CSI driver and its snapshot controller, for one namespace. It really copies the files.

use std::{
    fs,
    path::Path,
    process::Command,
    sync::{
        Arc, Once,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use kaniward_harness::{Kubectl, Scratch, eventually, repository};
use serde_json::{Value, json};

/// The storage class that it serves. It takes snapshots of any class but `broken`.
pub const CLASS: &str = "copying";

pub struct Provisioner {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Provisioner {
    pub fn start(kubectl: &Kubectl) -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let crd = std::env::var_os("KANIWARD_SNAPSHOT_CRD")
                .map_or(repository("tests/samples/volumesnapshot-crd.yaml"), Into::into);
            kubectl.feed("apply --server-side -f -", &fs::read_to_string(crd).unwrap()).unwrap();
            let class = json!({
                "apiVersion": "storage.k8s.io/v1",
                "kind": "StorageClass",
                "metadata": {"name": CLASS},
                "provisioner": "example.com/copy",
            });
            kubectl.send("apply", &class).unwrap();
            eventually("the CRD", || kubectl.get("volumesnapshots")).unwrap();
        });
        let stop = Arc::new(AtomicBool::new(false));
        let kubectl = kubectl.clone();
        let disks = Scratch::new().unwrap();
        let stopped = stop.clone();
        let thread = thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                if let Err(error) = serve(&kubectl, &disks) {
                    eprintln!("the provisioner: {error:#}");
                }
                thread::sleep(Duration::from_secs(2));
            }
        });
        Self { stop, thread: Some(thread) }
    }
}

impl Drop for Provisioner {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

fn serve(kubectl: &Kubectl, disks: &Scratch) -> Result<()> {
    let all = kubectl.get("pvc,volumesnapshots")?;
    let objects = all["items"].as_array().context("not a list")?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let folder = |object: &Value| disks.join(text(&object["metadata"]["uid"]));
    let find = |kind: &str, name: &Value| {
        objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == *name)
    };
    for object in objects.iter().filter(|object| !folder(object).exists()) {
        let meta = &object["metadata"];
        let spec = &object["spec"];
        if object["kind"] == "VolumeSnapshot" {
            let status = if spec["volumeSnapshotClassName"] == "broken" {
                fs::create_dir(folder(object))?;
                json!({"readyToUse": false, "error": {"message": "the driver is on strike"}})
            } else {
                copy(
                    &folder(
                        find("PersistentVolumeClaim", &spec["source"]["persistentVolumeClaimName"])
                            .context("no claim")?,
                    ),
                    &folder(object),
                )?;
                json!({"readyToUse": true, "restoreSize": "2Gi"})
            };
            kubectl.patch(
                &format!("volumesnapshot/{} --subresource=status", text(&meta["name"])),
                &json!({"status": status}),
            )?;
        } else if spec["storageClassName"] == CLASS {
            match &spec["dataSource"]["name"] {
                Value::Null => fs::create_dir(folder(object))?,
                name => copy(&folder(find("VolumeSnapshot", name).context("no snapshot")?), &folder(object))?,
            }
            let anywhere = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]});
            let spec = json!({
                "storageClassName": CLASS, "capacity": spec["resources"]["requests"], "accessModes": spec["accessModes"],
                "claimRef": {"namespace": meta["namespace"], "name": meta["name"], "uid": meta["uid"]},
                "local": {"path": folder(object)}, "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
            });
            kubectl.send("create", &json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": meta["uid"]}, "spec": spec}))?;
        }
    }
    Ok(())
}

/// A snapshot is of one instant, so the copy is made again if the database changed meanwhile.
fn copy(from: &Path, to: &Path) -> Result<()> {
    let changed = || {
        ["kanidm.db", "kanidm.db-wal"].map(|name| fs::metadata(from.join(name)).and_then(|file| file.modified()).ok())
    };
    eventually("a still moment", || {
        let before = changed();
        fs::remove_dir_all(to).ok();
        ensure!(Command::new("cp").arg("-aT").args([from, to]).status()?.success() && changed() == before);
        Ok(())
    })
}
