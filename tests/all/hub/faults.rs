//! Whatever goes wrong on the way, the cache keeps whole files and whole commits.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use aten_mlx::HubModel;

use super::MODEL;
use super::mock::{COMMIT, Fault, Hub, WEIGHTS, etag};

const NEWER: &str = "fedcba9876543210fedcba9876543210fedcba98";
const OFFLINE: &[(&str, &str)] = &[("HF_HUB_OFFLINE", "1")];

/// The cache has `COMMIT`, and the Hub has other weights by now.
fn moved_on() -> Hub {
    let hub = Hub::plain();
    hub.reaches_the_compiler(MODEL, &[]);
    hub.state().commit = NEWER;
    hub.state().set(WEIGHTS, "newer weights");
    hub
}

fn blob_count(hub: &Hub) -> usize {
    fs::read_dir(hub.cached("blobs")).unwrap().count()
}

#[test]
fn a_failed_download_is_not_kept() {
    for (name, fault, fragment, kept) in [
        (WEIGHTS, Fault::Damaged, "model.safetensors: it came damaged: its SHA-256", 1),
        ("config.json", Fault::Damaged, "config.json: it came damaged", 0),
        (WEIGHTS, Fault::Status(403), "HTTP 403", 1),
        (WEIGHTS, Fault::Status(200), "it came as", 1),
    ] {
        let hub = Hub::plain();
        hub.state().fault = Some((name, fault));
        hub.compile(MODEL, &[]).failed_with(1, fragment);
        assert_eq!(blob_count(&hub), kept);
        hub.compile(MODEL, OFFLINE).failed_with(1, "not in the cache");
        hub.state().fault = None;
        hub.reaches_the_compiler(MODEL, &[]);
        assert_eq!(hub.state().sent, ["config.json", WEIGHTS]);
    }
}

#[test]
fn a_broken_connection_is_resumed() {
    for ignores_ranges in [false, true] {
        let hub = Hub::plain();
        hub.state().fault = Some((WEIGHTS, Fault::Breaks(3)));
        hub.state().ignores_ranges = ignores_ranges;
        hub.reaches_the_compiler(MODEL, &[]);
        let text = fs::read_to_string(hub.cached("snapshots").join(COMMIT).join(WEIGHTS));
        assert_eq!(text.unwrap(), hub.state().files[1].1);
    }
}

#[test]
fn a_cut_off_commit_leaves_the_cached_one_in_use() {
    let hub = moved_on();
    hub.state().fault = Some((WEIGHTS, Fault::CutOff));
    hub.compile(MODEL, &[]).failed_with(1, "cut off");
    assert_eq!(fs::read_to_string(hub.cached("refs/main")).unwrap(), COMMIT);
    hub.reaches_the_compiler(MODEL, OFFLINE);
    hub.state().fault = None;
    hub.compile(MODEL, &[]).failed_with(1, NEWER);
    hub.compile(MODEL, OFFLINE).failed_with(1, NEWER);
    assert_eq!(hub.state().sent, ["config.json", WEIGHTS, WEIGHTS]);
}

#[test]
fn the_cached_copy_serves_where_the_hub_refuses() {
    let hub = moved_on();
    hub.state().is_gated = true;
    hub.reaches_the_compiler(MODEL, &[]);
    for status in [401, 403, 429, 503, 200] {
        hub.state().status = Some(status);
        hub.reaches_the_compiler(MODEL, &[]);
    }
    hub.reaches_the_compiler(MODEL, OFFLINE);
}

#[test]
fn an_error_gives_the_status() {
    let hub = Hub::plain();
    for status in [400, 401, 503] {
        hub.state().status = Some(status);
        hub.compile(MODEL, &[]).failed_with(1, &format!("HTTP {status}"));
    }
}

#[test]
fn silence_is_not_waited_for() {
    let hub = moved_on();
    hub.state().is_silent = true;
    hub.reaches_the_compiler(MODEL, &[("HF_HUB_ETAG_TIMEOUT", "1")]);
    hub.state().is_silent = false;
    hub.state().fault = Some((WEIGHTS, Fault::Stalls));
    hub.compile(MODEL, &[("HF_HUB_DOWNLOAD_TIMEOUT", "1")]).failed_with(1, "timeout");
}

#[test]
fn a_lock_is_waited_for_as_long_as_it_is_held() {
    let hub = Hub::plain();
    let locks = hub.home.path().join("hub/.locks/models--our--model");
    fs::create_dir_all(&locks).unwrap();
    let name = etag(WEIGHTS, &hub.state().files[1].1);
    let lock = File::create(locks.join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();
    let start = || hub.command(MODEL, &[]).stderr(Stdio::piped()).spawn().unwrap();
    let children = [start(), start()];
    thread::sleep(Duration::from_secs(12));
    assert_eq!(hub.state().sent, ["config.json"]);
    lock.unlock().unwrap();
    for child in children {
        let stderr = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
        assert!(stderr.contains(COMMIT), "{stderr}");
    }
    assert_eq!(hub.state().sent, ["config.json", WEIGHTS]);
}

#[test]
fn a_truncated_file_in_the_cache_is_fetched_again() {
    let hub = Hub::plain();
    hub.reaches_the_compiler(MODEL, &[]);
    let pointer = hub.cached("snapshots").join(COMMIT).join(WEIGHTS);
    fs::write(&pointer, "cut").unwrap();
    hub.reaches_the_compiler(MODEL, &[]);
    assert_eq!(fs::read_to_string(pointer).unwrap(), hub.state().files[1].1);
}

/// The library reads the environment, so the test runs itself again as a child.
#[test]
fn every_failure_is_of_one_kind() {
    const CHILD: &str = "ATEN_MLX_HUB_CHILD";
    if env::var_os(CHILD).is_some() {
        let error = HubModel::new("our/model").unwrap().download().unwrap_err();
        return println!("{:?} {:?}", error.kind(), error.reason().unwrap());
    }
    let faults = [None, Some(Fault::Damaged), Some(Fault::Status(404))];
    for (fault, status) in faults.into_iter().zip([None, None, Some(404)]) {
        let (hub, mut command) = (Hub::plain(), Command::new(env::current_exe().unwrap()));
        hub.state().is_down = fault.is_none();
        hub.state().fault = fault.map(|fault| (WEIGHTS, fault));
        hub.confine(command.env(CHILD, "1").args(["every_failure_is_of_one_kind", "--nocapture"]));
        let stdout = String::from_utf8(command.output().unwrap().stdout).unwrap();
        assert!(stdout.contains(&format!("Network Network({status:?})")), "{stdout}");
    }
}
