//! How the time of a migration grows with the count. Nothing here fails for being slow.

use std::time::Instant;

use futures::{StreamExt, stream};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, PostParams},
};

use super::*;

#[test]
#[ignore = "a benchmark; run tests/bench"]
fn bench_migration() {
    let mut first = None;
    for count in [1000_u32, 10_000] {
        let legacy = Legacy::new();
        block_on(async {
            let resource = ApiResource { plural: "kanidmpersonsaccounts".to_owned(), ..Kind::Person.resource() };
            let api =
                Api::<DynamicObject>::namespaced_with(Client::try_from(legacy.config().await).unwrap(), "b", &resource);
            let create = async |number| {
                let person = serde_json::from_value(person("b", &format!("p{number}"))).unwrap();
                api.create(&PostParams::default(), &person).await.unwrap();
            };
            stream::iter(3..count).for_each_concurrent(16, create).await;
        });
        let persons = legacy.persons(LEGACY_CRD);
        let start = Instant::now();
        legacy.succeed("");
        let seconds = start.elapsed().as_secs_f64();
        println!("{count} persons: {seconds:.1} s, {:.1}x", seconds / *first.get_or_insert(seconds));
        legacy.assert_moved(&persons);
    }
}
