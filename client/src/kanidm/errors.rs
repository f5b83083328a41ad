//! What Kanidm's errors mean.

use crate::Error;

impl Error {
    /// Whether Kanidm has judged the request itself, so that the same request would fail again.
    pub fn is_refusal(&self) -> bool {
        // With 408 and 429, Kanidm or a proxy in its pod only says "not now". Many of Kanidm's 500s are permanent.
        matches!(self, Self::Status { status: 400 | 403..=407 | 409..=428 | 430..=500, .. } | Self::Unexpected(_))
            && !self.is_busy()
    }

    /// Whether a search would fail again for as long as it is made with the same session.
    pub fn is_session_unusable(&self) -> bool {
        matches!(self, Self::Status { status: 400..=403 | 500, .. }) && !self.is_busy()
    }

    /// Whether the account has no right to do this.
    pub fn is_access_denied(&self) -> bool {
        self.is_refusal() && self.mentions("accessdenied")
    }

    /// Whether a new entry was refused because its UUID has been used.
    pub fn is_uuid_taken(&self) -> bool {
        self.is_refusal() && self.mentions(r#"{"plugin":{"base""#)
    }

    /// Whether a search would have more results than an account policy allows.
    pub fn is_over_search_limit(&self) -> bool {
        self.mentions("resourcelimit")
    }

    /// Whether a search was too wide for the indexes that it could use. Kanidm names no cause beyond its backend.
    pub fn is_too_wide(&self) -> bool {
        self.mentions("backend") || self.is_over_search_limit()
    }

    /// Whether the request has waited five seconds for others to finish, which Kanidm answers with a 500.
    fn is_busy(&self) -> bool {
        self.mentions("databaselockacquisitiontimeout")
    }

    fn mentions(&self, words: &str) -> bool {
        matches!(self, Self::Status { body, .. } if body.contains(words))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_server_has_refused_nothing() {
        for (body, is_lasting) in [(r#""databaselockacquisitiontimeout""#, false), (r#""resourcelimit""#, true)] {
            let error = Error::Status { status: 500, body: body.to_owned() };
            assert_eq!([error.is_refusal(), error.is_session_unusable()], [is_lasting; 2], "{body}");
        }
    }
}
