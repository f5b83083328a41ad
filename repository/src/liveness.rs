//! Finding out whether the Kanidm that wrote some backups still runs, with nothing in common but the bucket.
//!
//! The age of a backup cannot tell: the last one may be a day old in a live cluster, and a minute old in a lost one. A
//! heartbeat could, but would fill a bucket that forbids deleting. So the newcomer writes a question, and a live cluster,
//! which only reads until then, writes it back as its answer.

use std::time::Duration;

use kaniward_api::task::Writer;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::{Backup, Error, Repository};

/// How often a live cluster looks for a question.
pub const ANSWER_PERIOD: Duration = Duration::from_secs(5);
/// It may miss one look, and be slow with the next.
const PATIENCE: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_secs(1);
const MAX_SIZE: usize = 64;

/// A question that has been put to the Kanidm that wrote a backup.
pub struct Question {
    cluster: String,
    text: Vec<u8>,
    asked_at: Instant,
}

fn question_key(cluster: &str) -> String {
    format!("{cluster}/question")
}

fn answer_key(cluster: &str) -> String {
    format!("{cluster}/answer")
}

impl Repository {
    /// Asks whether the Kanidm that wrote a backup still runs.
    pub async fn ask(&self, backup: &Backup) -> Result<Question, Error> {
        let cluster = backup.folder.cluster.clone();
        let text = Uuid::new_v4().to_string().into_bytes();
        self.bucket.put(&question_key(&cluster), text.clone()).await?;
        Ok(Question { cluster, text, asked_at: Instant::now() })
    }

    /// Waits until the question is answered, or for as long as a live cluster could need.
    pub async fn is_answered(&self, question: &Question) -> Result<bool, Error> {
        loop {
            let is_late = question.asked_at.elapsed() >= PATIENCE;
            let answer = self.bucket.get(&answer_key(&question.cluster), MAX_SIZE).await?;
            if answer.as_ref() == Some(&question.text) {
                return Ok(true);
            }
            if is_late {
                // Another newcomer may have replaced the question, and nobody would then have seen ours.
                let standing = self.bucket.get(&question_key(&question.cluster), MAX_SIZE).await?;
                let replaced = Error::Settings("another cluster is starting from this repository just now".to_owned());
                return (standing.as_ref() == Some(&question.text)).then_some(false).ok_or(replaced);
            }
            sleep(POLL).await;
        }
    }

    /// Answers the question to `writer`, unless there is none or it is the `last` that was answered.
    pub async fn answer(&self, writer: &Writer, last: &mut Vec<u8>) -> Result<(), Error> {
        let cluster = self.cluster_folder(writer);
        if let Some(question) = self.bucket.get(&question_key(&cluster), MAX_SIZE).await?.filter(|text| text != last) {
            self.bucket.put(&answer_key(&cluster), question.clone()).await?;
            *last = question;
        }
        Ok(())
    }
}
