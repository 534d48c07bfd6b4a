//! Makes a test with a paused clock reproducible, by running it in a [`Sandbox`].
//!
//! `#[tokio::test(crate = "sandboxed", start_paused = true)]` uses this module in place of tokio. The
//! test runs under seed 0, or under each of `SELVAGE_SEEDS`.
//!
//! [`Sandbox`]: selvage_testkit::Sandbox

pub(crate) use tokio::pin;

pub(crate) mod runtime {
    use std::{convert::Infallible, env, thread};

    use selvage_testkit::{Sandbox, seeds};

    /// Has the methods that `tokio::test` calls.
    pub(crate) struct Builder(tokio::runtime::Builder);

    impl Builder {
        pub(crate) fn new_current_thread() -> Self {
            Self(tokio::runtime::Builder::new_current_thread())
        }

        pub(crate) fn start_paused(mut self, is_paused: bool) -> Self {
            self.0.start_paused(is_paused);
            self
        }

        pub(crate) fn enable_all(mut self) -> Self {
            self.0.enable_all();
            self
        }

        pub(crate) fn build(self) -> Result<Self, Infallible> {
            Ok(self)
        }

        pub(crate) fn block_on(mut self, test: impl Future<Output = ()>) {
            if Sandbox::seed().is_some() {
                return self.0.build().unwrap().block_on(test);
            }
            // The test harness names the thread after its test.
            let (sandbox, thread) = (Sandbox::build(), thread::current());
            for seed in seeds(0..1) {
                let mut command = sandbox.test(thread.name().unwrap(), seed);
                // A test that has seeds of its own then runs only this one.
                command.envs(
                    env::var_os("SELVAGE_SEEDS").map(|_| ("SELVAGE_SEEDS", seed.to_string())),
                );
                let output = command.output().unwrap();
                let text =
                    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
                print!("{text}");
                assert!(
                    text.contains("ok. 1 passed"),
                    "seed {seed} has failed with {}",
                    output.status
                );
            }
        }
    }
}
