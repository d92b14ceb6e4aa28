//! Work that must end whether or not anybody still waits for it.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::runtime::Handle;

/// Runs in the task that awaits it, and moves to a task of its own only if dropped early.
pub struct Insistent<T: Send + 'static>(Option<Pin<Box<dyn Future<Output = T> + Send>>>);

impl<T: Send> Insistent<T> {
    pub fn new(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Some(Box::pin(work)))
    }
}

impl<T: Send> Future for Insistent<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let Some(work) = &mut self.0 else { return Poll::Pending };
        let output = ready!(work.as_mut().poll(context));
        self.0 = None;
        Poll::Ready(output)
    }
}

impl<T: Send> Drop for Insistent<T> {
    fn drop(&mut self) {
        if let Some(work) = self.0.take().filter(|_| !std::thread::panicking())
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(work);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn work_that_is_dropped_halfway_still_ends() {
        let ((go, gate), (done, ended)) = (oneshot::channel::<u8>(), oneshot::channel());
        let work = Insistent::new(async move { done.send(gate.await.ok()) });
        assert!(work.now_or_never().is_none());
        assert_eq!(go.send(7), Ok(()));
        assert_eq!(ended.await, Ok(Some(7)));
    }
}
