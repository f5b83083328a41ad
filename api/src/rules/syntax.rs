//! The forms of text that Kubernetes and Kanidm accept, each with the words to ask for it.

use std::net::IpAddr;

use email_address::EmailAddress;

/// A form that a string must have.
#[derive(Clone, Copy)]
pub struct Syntax {
    /// What such a string is called.
    pub(super) noun: &'static str,
    /// How to write one.
    pub(super) remedy: &'static str,
    test: fn(&str) -> bool,
}

impl Syntax {
    /// Whether `text` has this form.
    pub fn accepts(self, text: &str) -> bool {
        (self.test)(text)
    }
}

/// One lower-case RFC 1123 label.
pub const DNS_LABEL: Syntax =
    Syntax { noun: "DNS label", remedy: "Use at most 63 lower-case letters, digits and inner hyphens", test: is_label };

/// Lower-case RFC 1123 labels joined by dots.
pub const DNS_NAME: Syntax = Syntax {
    noun: "DNS name",
    remedy: "Use labels of lower-case letters, digits and inner hyphens, joined by dots",
    test: is_dns_name,
};

/// The name of a Secret or a class. Unlike in a DNS name, a label may be of any length.
pub const OBJECT_NAME: Syntax = Syntax {
    noun: "object name",
    remedy: "Use at most 253 lower-case letters, digits, inner hyphens and dots",
    test: is_subdomain,
};

pub(super) const WILDCARD_HOST: Syntax = Syntax {
    noun: "host name",
    remedy: "Use a lower-case DNS name, which may start with \"*.\"",
    test: |text| is_dns_name(text.strip_prefix("*.").unwrap_or(text)),
};

pub(super) const PEER_HOST: Syntax = Syntax {
    noun: "host",
    remedy: "Use a DNS name or an IPv4 address, without a scheme or a port",
    test: |text| is_dns_name(&text.to_ascii_lowercase()) || text.parse::<IpAddr>().is_ok(),
};

pub(super) const IP_ADDRESS: Syntax =
    Syntax { noun: "IP address", remedy: "Use an IPv4 or IPv6 address", test: |text| text.parse::<IpAddr>().is_ok() };

pub(super) const PORT_NAME: Syntax = Syntax {
    noun: "port name",
    remedy: "Use at most 15 lower-case letters, digits and single inner hyphens, with at least one letter",
    test: |text| text.len() <= 15 && is_label(text) && !text.contains("--") && text.contains(char::is_alphabetic),
};

pub(super) const METADATA_KEY: Syntax = Syntax {
    noun: "key",
    remedy: "Use an optional DNS prefix and \"/\", then at most 63 letters, digits and inner \"-\", \"_\" or \".\"",
    test: is_qualified_name,
};

pub(super) const ANNOTATION_KEY: Syntax =
    Syntax { test: |text| is_qualified_name(&text.to_ascii_lowercase()), ..METADATA_KEY };

pub(super) const LABEL_VALUE: Syntax = Syntax {
    noun: "label value",
    remedy: "Use at most 63 letters, digits and inner \"-\", \"_\" or \".\"",
    test: |text| text.is_empty() || is_name_part(text),
};

pub(super) const SECRET_KEY: Syntax = Syntax {
    noun: "Secret key",
    remedy: "Use at most 253 letters, digits, \"-\", \"_\" and \".\"",
    test: |text| (1..=253).contains(&text.len()) && text.chars().all(is_name_character),
};

pub(super) const RADIUS_CLIENT_NAME: Syntax = Syntax {
    noun: "client name",
    remedy: "Use at most 63 letters, digits, \"-\" and \"_\"",
    test: |text| (1..=63).contains(&text.len()) && is_radius_word(text),
};

/// A shared secret that FreeRADIUS reads as it stands, since Kanidm's image writes it there without quotes.
pub const RADIUS_SHARED_SECRET: Syntax = Syntax {
    noun: "shared secret",
    remedy: "Use 16 to 255 letters, digits, \"-\" and \"_\"",
    test: |text| (16..=255).contains(&text.len()) && is_radius_word(text),
};

fn is_radius_word(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

pub(super) const VARIABLE_NAME: Syntax = Syntax {
    noun: "variable name",
    remedy: "Use printable ASCII characters other than \"=\"",
    test: |text| !text.is_empty() && text.chars().all(|c| (' '..='~').contains(&c) && c != '='),
};

pub(super) const IMAGE: Syntax = Syntax {
    noun: "image reference",
    remedy: "Use a name and a tag or digest, such as kanidm/server:1.11.1",
    test: |text| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
            && !text.ends_with([':', '/', '@'])
            && !text.contains("//")
            && text.chars().all(|c| is_name_character(c) || "/:@[]".contains(c))
    },
};

/// What the mail sender takes. It checks the two halves with the same crate.
pub(super) const SENDER_ADDRESS: Syntax = Syntax {
    noun: "mail address",
    remedy: "Use the form name@example.com, without a display name",
    test: |text| {
        text.rsplit_once('@')
            .is_some_and(|(name, host)| EmailAddress::is_valid_local_part(name) && EmailAddress::is_valid_domain(host))
    },
};

pub(super) const ENTRY_NAME: Syntax = Syntax {
    noun: "name in Kanidm",
    remedy: "Use a letter and then at most 63 letters, digits, \"-\", \"_\" or \".\", but not \"root\" or a UUID",
    test: is_entry_name,
};

pub(super) const ENTRY_REFERENCE: Syntax = Syntax {
    noun: "name, SPN or UUID",
    remedy: "Use the name of an entry in Kanidm, with or without @domain",
    test: |text| {
        let (name, domain) = text.split_once('@').unwrap_or((text, "domain"));
        (is_entry_name(name) && !domain.is_empty()) || is_uuid(text)
    },
};

/// What Kanidm takes for an entry, which is the form that browsers take.
pub(super) const ENTRY_MAIL: Syntax = Syntax {
    noun: "mail address",
    remedy: "Use the form name@example.com",
    test: |text| {
        let is_local = |c: char| c.is_ascii_alphanumeric() || ".!#$%&'*+/=?^_`{|}~-".contains(c);
        text.split_once('@').is_some_and(|(local, host)| {
            !local.is_empty() && local.chars().all(is_local) && is_dns_name(&host.to_ascii_lowercase())
        })
    },
};

pub(super) const ONE_LINE: Syntax = Syntax {
    noun: "text",
    remedy: "Use one line that is not empty, without tabs or other control characters",
    test: |text| !text.is_empty() && !text.contains(|c: char| c.is_ascii_control()),
};

pub(super) const TIME: Syntax = Syntax {
    noun: "time",
    remedy: "Use RFC 3339, such as 2030-01-31T12:00:00Z",
    test: |text| text.parse::<jiff::Timestamp>().is_ok_and(|time| time.as_second() >= 0),
};

pub(super) const BASE_DN: Syntax = Syntax {
    noun: "base DN",
    remedy: "Use parts such as dc=example, o=example or ou=example, in lower-case letters and digits, joined by commas",
    test: |text| {
        let is_value = |value: &str| {
            value.starts_with(|c: char| c.is_ascii_lowercase())
                && value.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
        };
        let is_part = |(key, value)| ["dc", "o", "ou"].contains(&key) && is_value(value);
        text.split(',').all(|part| part.split_once('=').is_some_and(is_part))
    },
};

/// Kanidm shows a key after its tag and a colon, so a tag must not have one.
pub(super) const SSH_TAG: Syntax = Syntax {
    noun: "tag",
    remedy: "Use one line of at most 100 bytes, without \": \"",
    test: |text| text.len() <= 100 && ONE_LINE.accepts(text) && !text.contains(": "),
};

/// A line of a `.pub` file. Kanidm itself checks the key in it.
pub(super) const SSH_KEY: Syntax = Syntax {
    noun: "SSH public key",
    remedy: "Use the one line of a .pub file, such as \"ssh-ed25519 AAAA... comment\"",
    test: |text| {
        let mut words = text.split_whitespace();
        let is_type = |word: &str| ["ssh-", "ecdsa-", "sk-"].iter().any(|start| word.starts_with(start));
        let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
        text.trim().lines().count() == 1
            && words.next().is_some_and(is_type)
            && words.next().is_some_and(|key| key.starts_with("AAAA") && key.chars().all(is_base64))
    },
};

/// What Kanidm 1.11 takes for a scope.
pub(super) const SCOPE: Syntax = Syntax {
    noun: "scope",
    remedy: "Use letters, digits and \"_\"",
    test: |text| text.split("://").flat_map(|part| part.split([':', '-', '.'])).all(is_word),
};

/// What earlier versions take.
pub(super) const PLAIN_SCOPE: Syntax = Syntax { test: is_word, ..SCOPE };

pub(super) const CLAIM: Syntax = Syntax {
    noun: "claim name or value",
    remedy: "Use letters, digits and \"_\", with single inner \":\" or \"-\"",
    test: |text| text.split([':', '-']).all(is_word),
};

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Whether Kanidm would read it as a UUID, with or without hyphens.
pub fn is_uuid(text: &str) -> bool {
    let lengths: Vec<_> = text.split('-').map(str::len).collect();
    matches!(lengths[..], [32] | [8, 4, 4, 4, 12]) && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

fn is_entry_name(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(is_name_character)
        && !text.eq_ignore_ascii_case("root")
        && !is_uuid(text)
}

fn is_hyphenated(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && !text.ends_with('-')
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

fn is_label(text: &str) -> bool {
    text.len() <= 63 && is_hyphenated(text)
}

fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_label)
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_hyphenated)
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

fn is_name_part(text: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(is_name_character)
}

fn is_qualified_name(text: &str) -> bool {
    match text.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_name_part(name),
        None => is_name_part(text),
    }
}
