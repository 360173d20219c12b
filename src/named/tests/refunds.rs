//! What a run gives back to the ledger, checked one round trip at a time.

use super::*;
use crate::pace::{Backlog, Costs, Demand, Limit};

/// One run at 1000/s with a large quota, and a store that answers at once.
struct Fixture {
    client: LeaseClient,
    ledger: Ledger,
}

impl Fixture {
    fn new() -> Self {
        let quotas = vec![Quota { amount: Cost::whole(1000), window: 60 * SECOND }];
        let settings = ClientSettings::new(Pacer::new(per_second(1000), 1));
        let client = LeaseClient::new(ClientSettings { quotas, ..settings });
        Self { client, ledger: Ledger::new() }
    }

    /// Tells the client that many records are waiting, and that the next has this `cost`. Returns
    /// when that record may leave.
    fn deadline(&mut self, cost: u64, now: Time) -> Time {
        let backlog = Backlog { units: 100, record_at: &|offset| offset..offset + 1 };
        let demand = Demand { first: 1, total: 10, since: ms(0) };
        self.client.deadline(demand, backlog, &Costs::of(&[Cost::whole(cost)]), now).unwrap()
    }

    /// Applies `request` to the ledger, and hands the result to the client.
    fn send(&mut self, request: Option<Request>, now: Time) {
        let store_time = StoreTime(now);
        let answer = request.as_ref().and_then(|request| self.ledger.apply(request, store_time));
        let clock = ClockReading { store_time, asked_at: now, answered_at: now };
        let trip = RoundTrip { ledger: self.ledger.clone(), answer, clock };
        self.client.receive(request.as_ref(), trip).unwrap();
    }

    fn round_trip(&mut self, now: Time) {
        let request = self.client.request(now);
        self.send(request, now);
    }
}

#[test]
fn adjoining_leases_are_both_taken_back_when_a_record_costs_too_much() {
    let mut run = Fixture::new();
    run.deadline(1, ms(0));
    run.round_trip(ms(0));
    run.deadline(1, ms(0));
    run.round_trip(ms(0));
    assert_eq!(run.ledger.booked_until, StoreTime(ms(20)));

    assert_eq!(run.deadline(500, ms(0)), Time::NEVER);
    run.round_trip(ms(0));
    assert_eq!(run.deadline(500, ms(0)), ms(0));
}

#[test]
fn a_lease_that_is_in_use_when_the_store_loses_state_is_not_refunded() {
    let mut run = Fixture::new();
    run.deadline(1, ms(0));
    run.round_trip(ms(0));
    assert_eq!(run.deadline(1, ms(0)), ms(0));
    let quota = run.client.settings.quotas[0];
    let room = run.ledger.quota_room(quota, StoreTime(ms(0)));

    run.ledger = Ledger::new();
    run.send(None, ms(0));
    run.client.charge(1, &Costs::of(&[Cost::whole(1)]), ms(0), ms(0));
    // The first round trip restores the ledger, and the second would carry the refund.
    run.round_trip(ms(1));
    run.round_trip(ms(1));
    assert_eq!(run.ledger.quota_room(quota, StoreTime(ms(1))), room);
}
