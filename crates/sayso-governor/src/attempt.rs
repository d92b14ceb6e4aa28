//! One attempt at a task: a worker, for as long as its grant and its time last.

use std::{sync::Arc, time::Duration};

use sayso_core::{
    Caller, Reason, Span,
    grant::{Grant, Meter},
    ledger::{Result, grants, meters, runs::Setback},
};
use sayso_runtime::Runtime;
use sayso_store::Durability;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

/// Its calls are denied at once. This is how soon the worker itself is stopped.
const WATCH: Duration = Duration::from_millis(200);

/// All that a worker is given.
pub struct Job {
    /// The name of the workload's worker that is to do it.
    pub worker: String,
    /// `task`, `instructions`, `inputs`, `returns`, `delegated` and `earlier_calls`.
    pub context: Value,
    pub token: String,
    pub grant: Arc<Grant>,
    /// Once it is cancelled, the work must end, and what it returns is set aside.
    pub stop: CancellationToken,
}

/// What does the work. Whatever it returns has yet to pass the return gate.
pub trait Crew: Send + Sync + 'static {
    fn work(&self, job: Job) -> impl Future<Output = std::result::Result<Value, Setback>> + Send;
}

/// Returns once the worker has ended, with the time that it has yet to be charged for.
pub(crate) async fn work(
    runtime: &Runtime,
    crew: &impl Crew,
    (job, holder): (Job, &Caller),
    timeout: Span,
) -> (std::result::Result<Value, Setback>, Span) {
    let (began, stop, grant) = (Instant::now(), job.stop.clone(), job.grant.clone());
    let took = || Span::of_millis(began.elapsed().as_millis() as i64);
    let mut charged = Span::of_millis(0);
    let since = |charged: Span| Span::of_millis(took().millis() - charged.millis());
    let watch = async {
        loop {
            sleep(WATCH).await;
            if took() >= timeout {
                return Setback::new("timeout", format!("its worker did not end within {timeout}"));
            }
            // A store that cannot be asked denies the worker's calls too.
            let more = since(charged);
            charged = Span::of_millis(charged.millis() + more.millis());
            if let Ok(Some(setback)) = check(runtime, holder, &grant, more).await {
                return setback;
            }
        }
    };
    let mut work = std::pin::pin!(crew.work(job));
    let output = tokio::select! {
        biased;
        output = &mut work => output,
        setback = watch => {
            stop.cancel();
            drop(work.await);
            Err(setback)
        }
    };
    (output, since(charged))
}

async fn check(
    runtime: &Runtime,
    holder: &Caller,
    grant: &Arc<Grant>,
    took: Span,
) -> Result<Option<Setback>> {
    if grant.budget.time.is_some() {
        let own = grant.clone();
        runtime
            .store()
            .write(Durability::Written, move |ledger| meters::charge_worker(ledger, &own, took))
            .await?;
        if runtime.standing(grant).await?.left.get(&Meter::Time).is_some_and(|left| left.is_zero()) {
            return Ok(Some(Setback::new(Reason::BudgetExceeded, "its budget of `time` is used up")));
        }
    }
    Ok(runtime.store().read(|tables| grants::check(tables, holder, runtime.now())).await?.map(Setback::from))
}
