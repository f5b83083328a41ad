//! The variables in the keys of a client's `secretTemplate`.
//!
//! They are written as in a pod's `env`, since Helm would take `{{ }}` for its own, and Flux `${}`.

use super::oauth2::{CLIENT_ID_KEY, CLIENT_SECRET_KEY, ISSUER_URL_KEY};

/// The issuer of a client's tokens, on the Kanidm with this origin.
pub fn issuer_url(origin: &str, client: &str) -> String {
    format!("{}/oauth2/openid/{client}", origin.trim_end_matches('/'))
}

/// Each variable with its value.
pub fn variables(origin: &str, client: &str, secret: &str) -> [(&'static str, String); 7] {
    let origin = origin.trim_end_matches('/');
    let issuer = issuer_url(origin, client);
    [
        (CLIENT_ID_KEY, client.to_owned()),
        (CLIENT_SECRET_KEY, secret.to_owned()),
        ("DISCOVERY_URL", format!("{issuer}/.well-known/openid-configuration")),
        ("AUTHORIZATION_URL", format!("{origin}/ui/oauth2")),
        ("TOKEN_URL", format!("{origin}/oauth2/token")),
        ("USERINFO_URL", format!("{issuer}/userinfo")),
        (ISSUER_URL_KEY, issuer),
    ]
}

/// A template with its variables filled in. Any other text stays as it is.
pub fn fill(template: &str, variables: &[(&str, String)]) -> String {
    variables.iter().fold(template.to_owned(), |text, (name, value)| text.replace(&format!("$({name})"), value))
}

/// The names in a template that look like variables, and are none.
pub fn unknown_variables(template: &str) -> impl Iterator<Item = &str> {
    let known = variables("", "", "").map(|(name, _)| name);
    let names = template.split("$(").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
    names.filter(move |name| !known.contains(name) && name.chars().all(|c| c.is_ascii_alphabetic() || c == '_'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_variables_are_filled_in() {
        let template = r#"{"id": "$(CLIENT_ID)", "at": "$(ISSUER_URL)"} $(CLIENT_SECRT) $(date +%s) ${HOME}"#;
        assert_eq!(
            fill(template, &variables("https://idm.example.com/", "wiki", "s")),
            r#"{"id": "wiki", "at": "https://idm.example.com/oauth2/openid/wiki"} $(CLIENT_SECRT) $(date +%s) ${HOME}"#
        );
        assert_eq!(unknown_variables(template).collect::<Vec<_>>(), ["CLIENT_SECRT"]);
    }
}
