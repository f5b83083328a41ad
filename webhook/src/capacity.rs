//! The limits on the size of a group, and on the number of identities.
//!
//! They are asked before any other rule, so that the refusal is quick. They deny only growth, so the fix is admitted, and
//! the controller goes on serving what is stored.

use kaniward_api::{Finding, Rule};
use kaniward_index::weight;
use serde_json::Value;

use crate::review::Request;

const MAX_MEMBERS: usize = 100_000;
/// etcd takes 1.5 MiB for an object, and the annotations and the status must still fit.
const MAX_MEMBER_BYTES: usize = 1_200_000;

pub fn check_group(request: &Request) -> Option<Finding> {
    let (old_count, old_bytes) = members(&request.old_object);
    let (count, bytes) = members(&request.object);
    let problem = if count > MAX_MEMBERS.max(old_count) {
        format!("it lists {count} members, and a group can list at most {MAX_MEMBERS}")
    } else if bytes > MAX_MEMBER_BYTES.max(old_bytes) {
        format!("the list takes {bytes} bytes, and Kubernetes has room for {MAX_MEMBER_BYTES}")
    } else {
        return None;
    };
    let remedy = "List smaller groups instead, or use idm_all_persons for everybody";
    Some(Finding::error(Rule::GroupTooLarge, "spec.members", problem).remedy(remedy))
}

/// How many members an object lists, and the length of that list as JSON.
fn members(object: &Value) -> (usize, usize) {
    let names = object["spec"]["members"].as_array().map_or(&[][..], Vec::as_slice);
    (names.len(), names.iter().filter_map(Value::as_str).map(|name| name.len() + r#""","#.len()).sum())
}

/// `stored` is the weight of all identities that exist.
pub fn check_total(request: &Request, stored: usize, limit: usize) -> Option<Finding> {
    let weigh = |object: &Value| if object.is_null() { 0 } else { weight(&object["spec"]) };
    let growth = weigh(&request.object).saturating_sub(weigh(&request.old_object));
    let total = stored + growth;
    (growth > 0 && total > limit).then(|| {
        let field = if request.old_object.is_null() { "metadata.name" } else { "spec.members" };
        let problem = format!("it would make {total} identities, and Kaniward has memory for {limit}");
        let remedy =
            "Raise the chart value maxIdentities, and the memory limit with it. Every 20 members count as one more";
        request.warn_if_dry_run(Finding::error(Rule::TooManyIdentities, field, problem).remedy(remedy))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A group with this many members, whose names have this length.
    fn group((count, length): (usize, usize)) -> Value {
        json!({"spec": {"members": vec!["a".repeat(length); count]}})
    }

    #[test]
    fn a_group_may_not_grow_past_either_limit_and_one_that_is_past_may_shrink() {
        let cases = [
            (None, (100_000, 9), None),
            (None, (100_001, 1), Some("it lists 100001 members, and a group can list at most 100000")),
            (None, (20_001, 57), Some("the list takes 1200060 bytes, and Kubernetes has room for 1200000")),
            (Some((100_002, 9)), (100_001, 9), None),
            (Some((100_002, 1)), (100_003, 1), Some("it lists 100003 members, and a group can list at most 100000")),
        ];
        for (old, new, expected) in cases {
            let finding = check_group(&Request::for_manifest(group(new), old.map(group)));
            assert_eq!(finding.map(|finding| finding.problem).as_deref(), expected, "{old:?} {new:?}");
        }
    }

    #[test]
    fn only_what_adds_to_a_full_cluster_is_denied() {
        // The members before and after, the weight of all that is stored, and whether a limit of 100 denies it.
        let cases = [
            (None, 0, 99, false),
            (None, 0, 100, true),
            (None, 20, 99, true),
            (Some(20), 39, 100, false),
            (Some(20), 40, 100, true),
            (Some(40), 20, 500, false),
        ];
        for (old, new, stored, is_denied) in cases {
            let request = Request::for_manifest(group((new, 1)), old.map(|count| group((count, 1))));
            let rule = check_total(&request, stored, 100).map(|finding| finding.rule);
            assert_eq!(rule, is_denied.then_some(Rule::TooManyIdentities), "{old:?} {new} {stored}");
        }
    }
}
