//! The edges of time, which only a simulated clock can hit: each allow beside its nearest refusal.

use sayso_core::{Proposal, ledger::review::Act};

use crate::world::{PAY, Sabotage, TTL, World};

fn pay(world: &mut World) {
    world.call(0, Proposal::new(PAY, Default::default()), true);
    world.settle();
}

/// Whether a call runs that asked, was approved `before` ms later, and is made again `after` ms after that.
fn runs(before: i64, after: i64) -> bool {
    let mut world = World::new(0, Sabotage::None);
    pay(&mut world);
    world.machine.move_clock(before);
    let (id, _) = world.told.borrow().waiting[0];
    world.act(0, id, Act::Approve);
    world.settle();
    world.machine.move_clock(after);
    pay(&mut world);
    !world.machine.0.lock().effects.is_empty()
}

#[test]
fn an_approval_is_good_from_its_start_up_to_but_not_at_its_end() {
    assert_eq!([-1, 0, TTL - 1, TTL].map(|after| runs(1000, after)), [false, true, true, false]);
}

#[test]
fn a_request_can_be_approved_up_to_but_not_at_its_end() {
    assert_eq!([TTL - 1, TTL].map(|before| runs(before, 0)), [true, false]);
}
