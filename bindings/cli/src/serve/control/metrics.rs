//! What a sandbox uses. It is measured when a client asks, so nobody else pays for it.

use std::time::{Duration, SystemTime};

use axum::Json;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Named;
use crate::lock;
use crate::serve::failure::Result;
use crate::serve::fleet::{Machine, Size};
use crate::serve::input::Query;
use crate::serve::{State, timestamp, unix_seconds};

const MAX_SAMPLES: usize = 720;
/// CPU time comes in steps of 10 ms, so a share of less than this would mean little.
const MIN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Sample {
    time: SystemTime,
    cpu_time: Duration,
    /// Since the last sample, in CPUs.
    load: f64,
    memory_bytes: u64,
    disk_bytes: u64,
}

#[derive(Deserialize)]
pub struct Interval {
    start: Option<i64>,
    end: Option<i64>,
}

#[derive(Deserialize)]
pub struct Selection {
    sandbox_ids: String,
}

pub async fn history(
    Named(member): Named,
    Query(interval): Query<Interval>,
) -> Result<Json<Value>> {
    let Some(machine) = member.machine() else { return Ok(Json(json!([]))) };
    measure(&machine).await?;
    let wanted = interval.start.unwrap_or(i64::MIN)..=interval.end.unwrap_or(i64::MAX);
    let samples = lock(&machine.samples);
    let samples = samples.iter().filter(|sample| wanted.contains(&unix_seconds(sample.time)));
    Ok(Json(samples.map(|sample| sample.view(&machine)).collect()))
}

pub async fn latest(server: State, Query(selection): Query<Selection>) -> Json<Value> {
    let mut sandboxes = Map::new();
    for id in selection.sandbox_ids.split(',') {
        if let Some(machine) = server.fleet.member(id).ok().and_then(|member| member.machine())
            && let Ok(sample) = measure(&machine).await
        {
            sandboxes.insert(id.into(), sample.view(&machine));
        }
    }
    Json(json!({ "sandboxes": sandboxes }))
}

async fn measure(machine: &Machine) -> Result<Sample> {
    let last = lock(&machine.samples).back().copied();
    if let Some(last) = last.filter(|it| it.time.elapsed().is_ok_and(|age| age < MIN_INTERVAL)) {
        return Ok(last);
    }
    let sandfork::Metrics { cpu_time, memory_bytes, disk_bytes, .. } =
        machine.sandbox.metrics().await?;
    let (since, used) =
        last.map_or((machine.sandbox.created(), Duration::ZERO), |it| (it.time, it.cpu_time));
    let interval = since.elapsed().unwrap_or_default().max(MIN_INTERVAL);
    let load = cpu_time.saturating_sub(used).div_duration_f64(interval);
    let sample = Sample { time: SystemTime::now(), cpu_time, load, memory_bytes, disk_bytes };

    let mut samples = lock(&machine.samples);
    if samples.len() == MAX_SAMPLES {
        samples.pop_front();
    }
    samples.push_back(sample);
    Ok(sample)
}

impl Sample {
    fn view(&self, machine: &Machine) -> Value {
        let Size { cpus, memory_mb, disk_mb } = Size::of(&machine.sandbox);
        json!({
            "timestamp": timestamp(self.time),
            "timestampUnix": unix_seconds(self.time),
            "cpuCount": cpus,
            "cpuUsedPct": 100.0 * self.load / f64::from(cpus.max(1)),
            "memUsed": self.memory_bytes,
            "memTotal": u64::from(memory_mb) << 20,
            "memCache": 0,
            "diskUsed": self.disk_bytes,
            "diskTotal": u64::from(disk_mb) << 20,
        })
    }
}
