//! What the status of any pod says.

use k8s_openapi::api::core::v1::Pod;

/// Whether its containers have stopped for good.
pub fn has_ended(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed"))
}
