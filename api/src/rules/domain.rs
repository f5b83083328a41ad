//! The resource's name, its domain and its origin.

use url::Url;

use super::{checker::Checker, syntax};
use crate::{KanidmSpec, Rule, finding::quote, kanidm::default_origin};

const MAX_NAME: usize = 48;
/// Kanidm stores its domain as the name of an entry, so the same limit applies.
const MAX_DOMAIN: usize = 64;

pub(super) fn check(check: &mut Checker, name: &str, spec: &KanidmSpec) {
    if name.len() > MAX_NAME {
        let problem = format!("it has {} characters", name.len());
        check.deny(Rule::NameTooLong, "metadata.name", problem, format!("Use at most {MAX_NAME}"));
    } else if !syntax::DNS_LABEL.accepts(name) || !name.starts_with(char::is_alphabetic) {
        check.deny(
            Rule::NameInvalid,
            "metadata.name",
            format!("{} cannot be the name of a Service", quote(name)),
            "Start with a letter, and use only lower-case letters, digits and inner hyphens",
        );
    }

    check.with_rule(Rule::DomainInvalid, |check| {
        check.syntax("spec.domain", &spec.domain, syntax::DNS_NAME);
        if let Some((fault, remedy)) = domain_fault(&spec.domain).filter(|_| syntax::DNS_NAME.accepts(&spec.domain)) {
            check.invalid("spec.domain", format!("{} {fault}", quote(&spec.domain)), remedy);
        }
    });

    // With a bad domain the origin is wrong too, and saying so would not help.
    if is_domain(&spec.domain)
        && let Some(origin) = &spec.origin
        && let Some(fault) = origin_fault(origin, &spec.domain)
    {
        let remedy = format!("Use https://{} or a host below it, with an optional port", spec.domain);
        check.deny(Rule::OriginInvalid, "spec.origin", format!("{} {fault}", quote(origin)), remedy);
    }
}

/// Whether Kanidm can start with this domain.
pub fn is_domain(domain: &str) -> bool {
    syntax::DNS_NAME.accepts(domain) && domain_fault(domain).is_none()
}

/// What keeps a DNS name from being Kanidm's domain, and the remedy.
fn domain_fault(domain: &str) -> Option<(&'static str, &'static str)> {
    const MOVE_TO_ORIGIN: &str = "Use a parent domain, and put this host into spec.origin";
    if !Url::parse(&default_origin(domain)).is_ok_and(|url| url.domain().is_some()) {
        Some(("is not a name that browsers accept as a domain", "Use a DNS name, not an address"))
    } else if !domain.starts_with(|first: char| first.is_ascii_alphabetic()) {
        Some(("does not start with a letter, so Kanidm would not start", MOVE_TO_ORIGIN))
    } else if domain.len() > MAX_DOMAIN {
        Some(("has more than 64 characters, so Kanidm would not start", MOVE_TO_ORIGIN))
    } else if !syntax::ENTRY_NAME.accepts(domain) {
        Some(("is a name that Kanidm keeps for itself, so it would not start", "Choose another"))
    } else {
        None
    }
}

fn origin_fault(origin: &str, domain: &str) -> Option<&'static str> {
    let Ok(url) = Url::parse(origin) else {
        return Some("is not a URL");
    };
    let below = url.domain().and_then(|host| host.strip_suffix(domain));
    if url.scheme() != "https" {
        Some("does not use https")
    } else if !below.is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('.')) {
        Some("is outside the domain, so Kanidm would not start")
    } else if url.as_str() != format!("{}/", url.origin().ascii_serialization()) {
        Some("has more than a host and a port")
    } else {
        None
    }
}
