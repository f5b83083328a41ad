//! Calls on the domain's own entry.

use kaniward_directory::{Attribute, Entry};
use serde_json::json;

use super::{
    call::{self, Command, Query, Request},
    wire::{self, attribute_name},
};
use crate::{Error, agent::Database, image::Image};

const ROUTE: &str = "/v1/domain";
const LOGO_ROUTE: &str = "/v1/domain/_image";

/// The domain's entry. It is empty if the caller may not see it.
pub fn entry() -> Query<Entry> {
    Query(Request::get(ROUTE), |reply| Ok(wire::entries(reply?.json()?).pop().unwrap_or_default()))
}

/// Which domain the server holds, and the server's version.
pub(super) fn identify() -> Query<(Database, Option<String>)> {
    fn database(entry: &Entry) -> Option<Database> {
        let domain_uuid = entry.first(Attribute::DomainUuid)?.to_owned();
        let domain_name = entry.first(Attribute::DomainName)?.to_owned();
        Some(Database { domain_uuid, domain_name, holds_data: true })
    }
    Query(Request::get(ROUTE), |reply| {
        let reply = reply?;
        let found = wire::entries(reply.json()?).first().and_then(database);
        Ok((found.ok_or(Error::Unexpected("a read of the domain"))?, reply.version))
    })
}

/// Sets the name on Kanidm's pages.
pub fn set_display_name(name: &str) -> Command<()> {
    let route = format!("{ROUTE}/_attr/{}", attribute_name(Attribute::DomainDisplayName));
    Command(Request::put(route, json!([name])), call::json)
}

/// Sets the logo on Kanidm's pages.
pub fn upload_logo(image: &Image) -> Command<()> {
    Command::upload(LOGO_ROUTE, image)
}

/// Removes that logo.
pub fn delete_logo() -> Command<()> {
    Command(Request::delete(LOGO_ROUTE), call::json)
}
