//! Installing the chart in the cluster of the tests, and stopping its replicas.

use std::{sync::LazyLock, time::Duration};

use kaniward_api::crd::RELEASE;
use kaniward_harness::{Kubectl, NAMESPACE, Scratch, TestCertificate, eventually, helm, repository};
use serde_json::json;

use crate::cluster::Site;

/// The cluster. It is not `KUBECONFIG`, so that these tests never meet a real one by accident.
pub const KUBECONFIG: &str = "KANIWARD_E2E_KUBECONFIG";
/// Shorter than the chart's defaults, so that tests can wait for them.
pub const RESYNC: Duration = Duration::from_secs(5);
const KANIDM_RESYNC: Duration = Duration::from_secs(8);
pub const REVIVE_WINDOW: Duration = Duration::from_secs(30);
/// Where the lab's pods reach this process, and the certificate that Kaniward trusts for it.
pub const LAB_NODE: &str = "10.99.0.1";
pub static LOGO_HOST: LazyLock<TestCertificate> = LazyLock::new(|| TestCertificate::new(LAB_NODE).unwrap());

/// A kubectl for the operator's namespace, whatever is installed there.
pub fn kubectl() -> Kubectl {
    Kubectl::new(std::env::var_os(KUBECONFIG).unwrap().into()).unwrap().within(NAMESPACE)
}

/// The same, with the chart installed.
pub static INSTALLED: LazyLock<Kubectl> = LazyLock::new(|| {
    let kubectl = kubectl();
    install(&kubectl, RESYNC);
    kubectl
});

/// Installs or upgrades the chart, from its package.
pub fn install(kubectl: &Kubectl, resync: Duration) {
    install_with(kubectl, resync, &[]);
}

/// The same, with more arguments for Helm.
pub fn install_with(kubectl: &Kubectl, resync: Duration, more: &[&str]) {
    let image = std::env::var("KANIWARD_E2E_IMAGE").expect("KANIWARD_E2E_IMAGE names Kaniward's image");
    let (name, tag) = image.rsplit_once(':').unwrap();
    let values = [
        format!("--set=image.repository={name},image.tag={tag},imageDownloads.allowPrivateHosts=true"),
        "--set=externalServers.allowPrivateHosts=true".to_owned(),
        format!("--set=idmReconcileIntervalSeconds={},reviveWindow={REVIVE_WINDOW:?}", resync.as_secs()),
        format!("--set=env[0].name=KANIDM_RESYNC,env[0].value={KANIDM_RESYNC:?}"),
        format!("--set-literal=imageDownloads.caBundle={}", LOGO_HOST.authority),
    ];
    let scratch = Scratch::new().unwrap();
    let [source, folder, package] =
        [repository("charts/kaniward"), scratch.join(""), scratch.join(format!("kaniward-{RELEASE}.tgz"))];
    helm(kubectl, ["package", source.to_str().unwrap(), "--destination", folder.to_str().unwrap()]).unwrap();
    let arguments = ["upgrade", "--install", NAMESPACE, package.to_str().unwrap(), "--create-namespace", "--wait"];
    // Some tests edit the release by hand, which Helm 4 does not overwrite unasked.
    let force = Some("--force-conflicts").filter(|flag| helm(kubectl, ["upgrade", "--help"]).unwrap().contains(flag));
    helm(
        kubectl,
        arguments.into_iter().chain(force).chain(values.iter().map(String::as_str)).chain(more.iter().copied()),
    )
    .unwrap();
}

/// Runs `test` with no operator, and starts it again afterwards.
pub fn while_operator_is_down(operator: &Kubectl, test: impl FnOnce()) {
    operator.run("scale deployment kaniward --replicas=0").unwrap();
    operator.await_that("pods", |pods| pods["items"] == json!([])).unwrap();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(test));
    operator.run("scale deployment kaniward --replicas=2").unwrap();
    eventually("the operator", || operator.send("create --dry-run=server", &Site::manifest(&json!({})))).unwrap();
    if let Err(panic) = outcome {
        std::panic::resume_unwind(panic);
    }
}
