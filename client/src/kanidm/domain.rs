//! Calls on the domain's own entry, and on its password badlist.

use kaniward_directory::{Attribute, Entry};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    call::{self, Body, Command, Query, Request},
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
    set(Attribute::DomainDisplayName, Some(name))
}

/// Sets an attribute, or with no value removes it.
pub fn set(attribute: Attribute, value: Option<&str>) -> Command<()> {
    let route = format!("{ROUTE}/_attr/{}", attribute_name(attribute));
    let request = match value {
        Some(value) => Request::put(route, json!([value])),
        None => Request::new(Method::DELETE, route, Body::Json(Value::Null)),
    };
    Command(request, call::json)
}

/// The passwords that nobody may choose, in lower case.
pub fn badlist() -> Query<Vec<String>> {
    Query(Request::get(badlist_route()), |reply| Ok(reply?.json::<Option<_>>()?.unwrap_or_default()))
}

/// Adds to those.
pub fn add_to_badlist(words: &[String]) -> Command<()> {
    Command(Request::post(badlist_route(), json!(words)), call::json)
}

/// Removes some of those. Nothing if there are none to remove, since Kanidm would take that to mean all.
pub fn remove_from_badlist(words: &[String]) -> Option<Command<()>> {
    let request = Request::new(Method::DELETE, badlist_route(), Body::Json(json!(words)));
    (!words.is_empty()).then_some(Command(request, call::json))
}

fn badlist_route() -> String {
    format!("/v1/system/_attr/{}", attribute_name(Attribute::PasswordBadlist))
}

/// Sets the logo on Kanidm's pages.
pub fn upload_logo(image: &Image) -> Command<()> {
    Command::upload(LOGO_ROUTE, image)
}

/// Removes that logo.
pub fn delete_logo() -> Command<()> {
    Command(Request::delete(LOGO_ROUTE), call::json)
}
