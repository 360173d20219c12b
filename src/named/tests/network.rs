//! A simulation on virtual time: real clients and a real ledger, connected by a simulated network,
//! and driven by simulated writers.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::*;
use crate::pace::{Backlog, Costs, Demand, Grant, Limit, MAX_AMOUNT, Reply};

/// How long the server takes to reply to a try.
const REPLY_TIME: Duration = Duration::from_millis(50);

/// Replies to a try that starts at the given time.
pub type Server = Box<dyn FnMut(Time) -> Reply>;

enum Journey {
    Out { request: Option<Request>, asked_at: Time },
    Back(Option<Request>, Box<RoundTrip>),
}

pub struct Run {
    client: LeaseClient,
    one_way: Duration,
    /// The size of the next record, in the rate's unit.
    pub record: u64,
    /// The number of units that the run has yet to send.
    pub left: u64,
    /// The next record's cost to the quota.
    pub cost: Cost,
    /// The lengths of the input's lines, repeated endlessly. If empty, all have `record` units.
    pub lines: Vec<u64>,
    /// The number of bytes in one read. The client knows the sizes of the lines up to the end of
    /// the current read.
    pub read_size: u64,
    /// The offsets in the input at which the unsent lines of the current read end.
    line_ends: VecDeque<u64>,
    bytes_sent: u64,
    lines_read: usize,
    /// The quota costs of the following records, repeated endlessly. If empty, all records cost
    /// `cost`.
    pub next_costs: VecDeque<Cost>,
    /// How long each job takes if the run starts one job per record, or `None` if it writes to
    /// stdout.
    pub job: Option<Duration>,
    /// When the run has its next record ready.
    pub ready_at: Time,
    pub dies_at: Time,
    /// The time and the size in units of every write so far.
    pub sent: Vec<(Time, u64)>,
    /// The start time and the future reply of each try that is still running.
    tries: VecDeque<(Time, Reply)>,
    wake_at: Time,
    journey: Option<(Time, Journey)>,
}

impl Run {
    pub fn new(rate: Rate, round_trip: Duration) -> Self {
        Self::bursting(Pacer::new(rate, 1), round_trip)
    }

    pub fn bursting(pacer: Pacer, round_trip: Duration) -> Self {
        Self {
            client: LeaseClient::new(ClientSettings::new(pacer)),
            one_way: round_trip / 2,
            record: 1,
            left: MAX_AMOUNT,
            cost: Cost::ZERO,
            lines: Vec::new(),
            read_size: 64 << 10,
            line_ends: VecDeque::new(),
            bytes_sent: 0,
            lines_read: 0,
            next_costs: VecDeque::new(),
            job: None,
            ready_at: ms(0),
            dies_at: Time::NEVER,
            sent: Vec::new(),
            tries: VecDeque::new(),
            wake_at: Time::NEVER,
            journey: None,
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn with_quota(self, amount: u64, window: Duration, cost: u64) -> Self {
        let quotas = vec![Quota { amount: Cost::whole(amount), window }];
        let client =
            LeaseClient::new(ClientSettings { quotas, ..ClientSettings::new(self.client.pacer()) });
        Self { client, cost: Cost::whole(cost), ..self }
    }

    pub fn units_between(&self, from: Time, to: Time) -> u64 {
        self.sent.iter().filter(|(at, _)| (from..to).contains(at)).map(|(_, units)| units).sum()
    }

    fn writer_at(&self) -> Time {
        let reply_at = self.tries.front().map_or(Time::NEVER, |&(started, _)| started + REPLY_TIME);
        self.wake_at.min(reply_at)
    }

    fn next_event(&self) -> Time {
        let session_at = self.journey.as_ref().map_or(self.client.next_round_trip(), |it| it.0);
        Some(session_at.min(self.writer_at()))
            .filter(|&at| at < self.dies_at)
            .unwrap_or(Time::NEVER)
    }

    /// Reads more of `lines` once the current read has been sent.
    fn read_lines(&mut self) {
        if self.lines.is_empty() || !self.line_ends.is_empty() {
            return;
        }
        let mut end = self.bytes_sent;
        while end < self.bytes_sent + self.read_size {
            end += self.lines[self.lines_read % self.lines.len()];
            self.line_ends.push_back(end);
            self.lines_read += 1;
        }
    }

    /// Removes the lines that `grant` allows, as the bucket would, and returns their bytes.
    fn take_lines(&mut self, grant: Grant) -> u64 {
        let start = self.bytes_sent;
        while self.bytes_sent - start < grant.units && self.line_ends[0] - start <= grant.max_units
        {
            self.bytes_sent = self.line_ends.pop_front().unwrap();
            self.read_lines();
        }
        self.bytes_sent - start
    }

    /// Simulates one wake-up of the writer, which sends a turn if one is due. The next wake-up is
    /// late by `jitter`.
    fn write(&mut self, now: Time, jitter: Duration, server: Option<&mut Server>) {
        while let Some(&(started, reply)) = self.tries.front().filter(|it| it.0 + REPLY_TIME <= now)
        {
            self.tries.pop_front();
            self.client.record_outcome(reply, started, now);
        }
        let since = self.ready_at;
        if self.left == 0 || since > now {
            self.wake_at = if self.left == 0 { Time::NEVER } else { since };
            return self.client.idle().unwrap();
        }
        self.read_lines();
        self.record = self.line_ends.front().map_or(self.record, |end| end - self.bytes_sent);
        let total = if self.job.is_some() { self.record } else { self.left };
        let (demand, costs) =
            (Demand { first: self.record, total, since }, Costs::of(&[self.cost]));
        let record_at = |offset| {
            let index = self.line_ends.partition_point(|&end| end <= self.bytes_sent + offset);
            let start = if index == 0 { 0 } else { self.line_ends[index - 1] - self.bytes_sent };
            start..self.line_ends.get(index).map_or(start, |end| end - self.bytes_sent)
        };
        let backlog = Backlog { units: self.left, record_at: &record_at };
        let due = self.client.deadline(demand, backlog, &costs, now).unwrap();
        if due > now {
            self.wake_at = due + jitter;
            return;
        }
        let grant = self.client.grant(since, now);
        assert!(grant.units > 0 && grant.max_units >= self.record);
        let records = (grant.units.min(grant.max_units).min(total) / self.record).max(1);
        let records = records.min(grant.quotas.0[0].how_many(self.cost));
        let units =
            if self.lines.is_empty() { records * self.record } else { self.take_lines(grant) };
        self.client.charge(units, &Costs::of(&[self.cost.times(records)]), since, now);
        self.sent.push((now, units));
        self.tries.extend(server.map(|server| (now, server(now))));
        self.left -= units;
        self.next_costs.push_back(self.cost);
        self.cost = self.next_costs.pop_front().unwrap();
        self.wake_at = now + Duration::from_micros(5);
        self.ready_at = self.job.map_or(since, |job| now + job);
    }
}

pub struct Network {
    pub runs: Vec<Run>,
    pub ledger: Ledger,
    /// What the store's clock reads at time zero.
    pub store_epoch: Time,
    /// The delays of successive wake-ups, repeated endlessly.
    pub jitter: Vec<Duration>,
    /// Whether one answer in 40 is lost.
    pub loses_answers: bool,
    /// The server that the runs send their tries to, if they use `--adapt`.
    server: Option<Server>,
    now: Time,
    wakes: usize,
}

impl Network {
    pub fn new(runs: impl IntoIterator<Item = Run>) -> Self {
        let mut runs: Vec<_> = runs.into_iter().collect();
        for run in &mut runs {
            // Like a real run, each client contacts the store before it has anything to send.
            let request = Some(run.client.request_without_lease(ms(0)));
            run.journey = Some((ms(0) + run.one_way, Journey::Out { request, asked_at: ms(0) }));
        }
        let jitter = [20, 70, 40].map(Duration::from_micros).into();
        let (ledger, store_epoch) = (Ledger::new(), ms(1_800_000_000_000));
        Self {
            runs,
            ledger,
            store_epoch,
            jitter,
            loses_answers: false,
            server: None,
            now: ms(0),
            wakes: 0,
        }
    }

    pub fn adapting_to(server: Server, runs: impl IntoIterator<Item = Run>) -> Self {
        let adapting = |run: Run| Run {
            client: LeaseClient::new(ClientSettings {
                adapts: true,
                ..ClientSettings::new(run.client.pacer())
            }),
            job: Some(Duration::ZERO),
            ..run
        };
        Self { server: Some(server), ..Self::new(runs.into_iter().map(adapting)) }
    }

    pub fn store_time(&self) -> StoreTime {
        StoreTime(self.now.rebased(ms(0), self.store_epoch))
    }

    pub fn status(&self) -> serde_json::Value {
        status(&self.ledger, self.store_time())
    }

    pub fn order(&mut self, order: Order) -> &mut Self {
        self.ledger.apply(&Request::Order(order), self.store_time());
        self
    }

    pub fn run_until(&mut self, end: Time) -> &mut Self {
        let events = self.runs.iter().enumerate().map(|(id, run)| Reverse((run.next_event(), id)));
        let mut events: BinaryHeap<_> = events.collect();
        while let Some(Reverse((now, id))) = events.pop().filter(|event| event.0.0 < end) {
            self.now = self.now.max(now);
            self.step(id);
            events.push(Reverse((self.runs[id].next_event(), id)));
        }
        // Encoding must be lossless, or runs that replay from different checkpoints would disagree.
        assert_eq!(decode(&encode(&self.ledger), None).unwrap(), self.ledger);
        self.now = end;
        self
    }

    /// Returns the writes of all runs, sorted by time.
    pub fn merged(&self) -> Vec<(Time, u64)> {
        let mut merged: Vec<_> = self.runs.iter().flat_map(|run| run.sent.clone()).collect();
        merged.sort();
        merged
    }

    pub fn times(&self) -> Vec<Time> {
        self.merged().into_iter().map(|(at, _)| at).collect()
    }

    /// Returns the fraction of `rate` that all runs used between `from` and `to`, and the smallest
    /// share of any run, as a fraction of an equal share.
    pub fn shares(&self, rate: Rate, from: Time, to: Time) -> (f64, f64) {
        let units = self.runs.iter().map(|run| run.units_between(from, to) as f64);
        let (all, least) = (units.clone().sum::<f64>(), units.fold(f64::MAX, f64::min));
        (all / rate.amount_in(to.since(from)) as f64, least * self.runs.len() as f64 / all)
    }

    /// Returns how far the merged output ever ran ahead of a perfectly even output at 1.05 times
    /// `rate`.
    pub fn burst(&self, rate: Rate) -> Duration {
        let (mut due, mut worst) = (Time::LONG_AGO, Duration::ZERO);
        for (at, units) in self.merged() {
            worst = worst.max(due.since(at));
            due = due.max(at) + rate.time_for(units) * 20 / 21;
        }
        worst
    }

    /// Returns how far the merged output ever ran ahead of exactly `rate`, beyond its largest
    /// write.
    pub fn lead(&self, rate: Rate) -> Duration {
        let (mut paid_at, mut worst) = (Time::LONG_AGO, Duration::ZERO);
        for (at, units) in self.merged() {
            paid_at = paid_at.max(at) + rate.time_for(units);
            worst = worst.max(paid_at.since(at));
        }
        let largest = self.merged().into_iter().map(|(_, units)| units).max().unwrap_or(0);
        worst - rate.time_for(largest)
    }

    /// Returns the highest total cost that the runs sent within any `window`.
    pub fn fullest(&self, window: Duration) -> u64 {
        let used = |from: Time| {
            let costs =
                self.runs.iter().map(|it| it.cost.times(it.units_between(from, from + window)));
            costs.sum::<Cost>().floor()
        };
        self.times().into_iter().map(used).max().unwrap_or(0)
    }

    fn step(&mut self, id: usize) {
        let (now, store_time) = (self.now, self.store_time());
        self.wakes += 1;
        let (run, jitter) = (&mut self.runs[id], self.jitter[self.wakes % self.jitter.len()]);
        match run.journey.take_if(|&mut (arrival, _)| arrival <= now) {
            Some((_, Journey::Out { request, asked_at })) => {
                let answer = request.as_ref().and_then(|it| self.ledger.apply(it, store_time));
                let (ledger, answered_at) = (self.ledger.clone(), now + run.one_way);
                let clock = ClockReading { store_time, asked_at, answered_at };
                let trip = RoundTrip { ledger, answer, clock };
                run.journey = Some((answered_at, Journey::Back(request, Box::new(trip))));
            }
            Some((_, Journey::Back(request, trip))) => {
                if self.loses_answers && fastrand::Rng::with_seed(self.wakes as u64).u8(..40) == 0 {
                    run.client.record_failure(now);
                } else {
                    run.client.receive(request.as_ref(), *trip).unwrap();
                }
                run.wake_at = run.wake_at.min(now + jitter);
            }
            None if run.writer_at() <= now => run.write(now, jitter, self.server.as_mut()),
            None => {
                let out = Journey::Out { request: run.client.request(now), asked_at: now };
                run.journey = Some((now + run.one_way, out));
            }
        }
    }
}
