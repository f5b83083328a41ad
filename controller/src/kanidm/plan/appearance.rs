//! What must change of the name and the logo on Kanidm's pages.

use kaniward_api::kanidm::{DomainAppearance, ImageStatus};
use kaniward_directory::{Attribute, Entry};

#[derive(Debug, PartialEq, Eq)]
pub enum Logo<'a> {
    /// It must be the image at this URL.
    From(&'a str),
    /// Ours goes with its field.
    Delete,
    /// There is none, or someone else put it there.
    Leave,
}

/// The display name to set, if any, and what to do about the logo. `uploaded` is the one that we last uploaded.
pub fn decide<'a>(
    wanted: &'a DomainAppearance,
    domain: &Entry,
    uploaded: Option<&ImageStatus>,
) -> (Option<&'a str>, Logo<'a>) {
    let name = wanted.display_name.as_deref().filter(|name| !domain.has(Attribute::DomainDisplayName, name));
    let logo = match &wanted.image {
        Some(image) => Logo::From(&image.url),
        None if uploaded.is_some_and(|ours| domain.has(Attribute::Image, &ours.stored_hash)) => Logo::Delete,
        None => Logo::Leave,
    };
    (name, logo)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::from_json;

    #[test]
    fn an_omitted_name_stays_and_only_our_own_logo_goes_with_its_field() {
        let domain = Entry::default().with(Attribute::DomainDisplayName, &["Old"]).with(Attribute::Image, &["stored"]);
        let cases = [
            (json!({"displayName": "Old"}), None, (None, Logo::Leave)),
            (json!({"displayName": "New", "image": {"url": "u"}}), None, (Some("New"), Logo::From("u"))),
            (json!({}), Some("stored"), (None, Logo::Delete)),
            (json!({}), Some("replaced since"), (None, Logo::Leave)),
        ];
        for (wanted, uploaded, expected) in cases {
            let uploaded = uploaded.map(|hash| ImageStatus { stored_hash: hash.to_owned(), ..ImageStatus::default() });
            assert_eq!(decide(&from_json(wanted), &domain, uploaded.as_ref()), expected);
        }
    }
}
