//! When to issue a token, and which to revoke. No I/O.

use jiff::Timestamp;
use kaniward_client::kanidm::ApiToken;

use super::children::{Children, Config, Credential};
use crate::runtime::conditions::Blocker;

/// This bounds what piles up while tokens cannot be stored, or cannot be rolled out.
const MAX_TOKENS: usize = 4;
/// How long a token may go without a Secret. Until then, the write that stores it may still be on its way.
const UNSTORED_SECONDS: i64 = 10 * 60;

fn is_expired(token: &ApiToken, now: Timestamp) -> bool {
    token.expiry.is_some_and(|expiry| expiry <= now.as_second())
}

/// The stored token to go on with, or nothing if a new one is due.
///
/// `request` is the value of the annotation that asks for a rotation, and `period` is in seconds.
pub fn choose<'a>(
    tokens: &[ApiToken],
    configs: &'a [Config],
    request: Option<&str>,
    period: Option<i64>,
    now: Timestamp,
) -> Result<Option<&'a Credential>, Blocker> {
    let live: Vec<_> = tokens.iter().filter(|token| !is_expired(token, now)).collect();
    let answers = |credential: &Credential| request.is_none() || credential.rotation_request.as_deref() == request;
    let usable = configs.iter().filter_map(|config| {
        Some((*live.iter().find(|token| token.token_id == config.credential.token_id)?, &config.credential))
    });
    let newest = usable.max_by_key(|(token, credential)| (token.issued_at, answers(credential)));
    let has_room = live.len() < MAX_TOKENS;
    let Some((token, credential)) = newest else {
        let message =
            format!("The account has {MAX_TOKENS} tokens that no Secret holds. They are revoked after 10 minutes");
        return if has_room { Ok(None) } else { Err(Blocker::new("TooManyTokens", message)) };
    };
    // A token that expires is replaced halfway, also if the period has since been made longer or turned off.
    let half_life = token.expiry.map(|expiry| (expiry - token.issued_at) / 2);
    let is_old = [period, half_life].into_iter().flatten().any(|age| token.issued_at + age <= now.as_second());
    let is_due = is_old || !answers(credential);
    Ok((!is_due || !has_room).then_some(credential))
}

/// The ids of the tokens that no pod has or can still get.
pub fn to_revoke(tokens: &[ApiToken], children: &Children, now: Timestamp) -> Vec<String> {
    let deployed = children.deployed().map(|config| &config.credential.token_id);
    let is_spent = |token: &&ApiToken| {
        let is_stored = children.configs.iter().any(|config| config.credential.token_id == token.token_id);
        let is_abandoned = token.issued_at + UNSTORED_SECONDS <= now.as_second();
        let is_unused =
            if is_stored { children.has_rolled_out() } else { is_abandoned && !children.has_pod_with(&token.token_id) };
        is_expired(token, now) || (is_unused && deployed != Some(&token.token_id))
    };
    tokens.iter().filter(is_spent).map(|token| token.token_id.clone()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        radius::children::tests::{children, config},
        testing::{from_json, second},
    };

    fn token(id: &str, issued_at: i64, expiry: Option<i64>) -> ApiToken {
        from_json(json!({"token_id": id, "label": "", "purpose": "readonly", "issued_at": issued_at, "expiry": expiry}))
    }

    #[test]
    fn a_token_is_replaced_when_it_is_gone_old_or_asked_to_be_and_only_once() {
        let configs = [config("a", None), config("b", Some("spring"))];
        let unstored = |count| (0..count).map(|index: i32| token(&index.to_string(), 0, None)).collect::<Vec<_>>();
        let cases = [
            (vec![], None, None, "new"),
            (vec![token("a", 0, None)], None, None, "a"),
            (vec![token("a", 0, None)], Some("spring"), None, "new"),
            (vec![token("a", 0, None), token("b", 0, None)], Some("spring"), None, "b"),
            (vec![token("a", 0, None), token("b", 1, None)], None, None, "b"),
            (vec![token("a", 0, None)], None, Some(101), "a"),
            (vec![token("a", 0, None)], None, Some(100), "new"),
            (vec![token("a", 0, Some(200))], None, None, "new"),
            (vec![token("a", 0, Some(202))], None, None, "a"),
            ([unstored(3), vec![token("a", 0, None)]].concat(), Some("spring"), None, "a"),
            (unstored(4), None, None, "TooManyTokens"),
        ];
        for (index, (tokens, request, period, expected)) in cases.into_iter().enumerate() {
            let chosen = match choose(&tokens, &configs, request, period, second(100)) {
                Ok(credential) => credential.map_or("new", |credential| &credential.token_id),
                Err(blocker) => blocker.reason,
            };
            assert_eq!(chosen, expected, "case {index}");
        }
    }

    #[test]
    fn a_token_is_revoked_only_when_no_pod_has_it() {
        let tokens = [token("old", 0, None), token("new", 1, None), token("lost", 2, None)];
        let cases = [
            (["old", "new"], 10, ""),
            (["new", "new"], 10, "old"),
            (["new", "new"], 602, "old lost"),
            (["lost", "new"], 602, ""),
        ];
        for (pods, now, expected) in cases {
            let children = children(&["old", "new"], "new", &pods);
            assert_eq!(to_revoke(&tokens, &children, second(now)).join(" "), expected, "{pods:?} at {now}");
        }
    }
}
