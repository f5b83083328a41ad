//! Calls on groups, for those that Kaniward keeps for itself. Users' groups go through [`entries`](super::entries).

use kaniward_directory::{Attribute, Entry};
use reqwest::Method;
use serde_json::json;

use super::{
    call::{self, Body, Command, Query, Request},
    wire::{self, attribute_name},
};

/// The groups whose names contain `text`.
pub fn search(text: &str) -> Query<Vec<Entry>> {
    Query(search_request(text), |reply| reply?.json().map(wire::entries))
}

/// The same, with the server's version. Nothing if the server does not accept the token.
pub(crate) fn search_with_version(text: &str) -> Query<Option<(Vec<Entry>, Option<String>)>> {
    Query(search_request(text), |reply| match call::if_authorized(reply)? {
        Some(reply) => Ok(Some((wire::entries(reply.json()?), reply.version))),
        None => Ok(None),
    })
}

/// Creates an empty group, which the entry called `manager` may edit.
pub fn create(name: &str, manager: &str) -> Command<()> {
    let entry = wire::new_entry(&[(Attribute::Name, name), (Attribute::ManagedBy, manager)]);
    Command(Request::post("/v1/group", entry), call::json)
}

/// Deletes a group.
pub fn delete(name: &str) -> Command<()> {
    Command(Request::delete(format!("/v1/group/{name}")), call::json)
}

/// Adds a member, unless the group has it already.
pub fn add_member(group: &str, member: &str) -> Command<()> {
    Command(Request::post(attribute_route(group, Attribute::Member), json!([member])), call::json)
}

/// Removes a member.
pub fn remove_member(group: &str, member: &str) -> Command<()> {
    let route = attribute_route(group, Attribute::Member);
    Command(Request::new(Method::DELETE, route, Body::Json(json!([member]))), call::json)
}

/// Replaces a group's description.
pub fn set_description(group: &str, text: &str) -> Command<()> {
    Command(Request::put(attribute_route(group, Attribute::Description), json!([text])), call::json)
}

fn search_request(text: &str) -> Request {
    Request::get(format!("/v1/group/_search/{text}"))
}

fn attribute_route(group: &str, attribute: Attribute) -> String {
    format!("/v1/group/{group}/_attr/{}", attribute_name(attribute))
}
