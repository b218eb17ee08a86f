//! Settings that remember which of them were read, so that none is silently ignored.

use std::cell::RefCell;
use std::collections::HashSet;

use serde::de::{Deserialize, DeserializeOwned};
use serde_json::Value as Json;
use wildmatch::WildMatch;

use crate::Result;
use crate::base::error::{ensure, invalid, over_limit, unsupported};

/// Products of two sizes stay far from overflowing.
const MAX_SIZE: usize = 1 << 24;

pub(crate) type Settings = serde_json::Map<String, Json>;

/// A model's settings, which remember that they were read.
#[derive(Debug)]
pub struct Config {
    settings: Settings,
    read: RefCell<HashSet<String>>,
}

impl Config {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings, read: RefCell::default() }
    }

    /// Fills in the settings that are left out. One that is null stays so, unless it is a group.
    pub(crate) fn with_defaults(mut self, defaults: Settings) -> Self {
        for (key, value) in defaults {
            if self.settings.get(&key).is_none_or(|given| given.is_null() && value.is_object()) {
                self.read.get_mut().insert(key.clone());
                self.settings.insert(key, value);
            }
        }
        self
    }

    /// `None` if it is null or left out.
    pub(crate) fn opt<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.read.borrow_mut().insert(key.into());
        let value = Option::deserialize(self.settings.get(key).unwrap_or(&Json::Null));
        value.map_err(|error| invalid!("the setting {key:?} is not valid").because(error))
    }

    /// A setting that must be there.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.opt(key)?.ok_or_else(|| invalid!("the setting {key:?} is missing"))
    }

    /// A setting, or `default` if it is null or left out.
    pub fn or<T: DeserializeOwned>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.opt(key)?.unwrap_or(default))
    }

    pub(crate) fn flag(&self, key: &str) -> Result<bool> {
        self.or(key, false)
    }

    /// A count or a width, which is at least 1.
    pub(crate) fn opt_size(&self, key: &str) -> Result<Option<usize>> {
        let size: Option<usize> = self.opt(key)?;
        ensure!(size != Some(0), invalid!("the setting {key:?} is 0"));
        ensure!(size <= Some(MAX_SIZE), over_limit!("the setting {key:?} is over {MAX_SIZE}"));
        Ok(size)
    }

    /// A count or a width, which is at least 1.
    pub fn size(&self, key: &str) -> Result<usize> {
        self.opt_size(key)?.ok_or_else(|| invalid!("the setting {key:?} is missing"))
    }

    pub(crate) fn positive(&self, key: &str) -> Result<f64> {
        let number: f64 = self.get(key)?;
        ensure!(number > 0.0, invalid!("the setting {key:?} is {number}, and must be above 0"));
        Ok(number)
    }

    pub(crate) fn opt_positive(&self, key: &str) -> Result<Option<f64>> {
        self.opt::<f64>(key)?.map(|_| self.positive(key)).transpose()
    }

    /// Refuses any other value of a setting than the one that the family always has.
    pub(crate) fn expect(&self, key: &str, only: impl Into<Json>) -> Result<()> {
        let only = only.into();
        let is_same = |given: &Json| *given == only || given.as_f64().is_some_and(|n| only == n);
        match self.opt::<Json>(key)?.filter(|given| !is_same(given)) {
            Some(given) => {
                Err(unsupported!("the setting {key:?} is {given}; only {only} is built"))
            }
            None => Ok(()),
        }
    }

    /// Sets aside what cannot change the result. `patterns` are parted by spaces, and may hold `*`.
    pub fn ignore(&self, patterns: &str) {
        for pattern in patterns.split_whitespace().map(WildMatch::new) {
            let keys = self.settings.keys().filter(|key| pattern.matches(key));
            self.read.borrow_mut().extend(keys.cloned());
        }
    }

    pub(crate) fn is_read(&self, key: &str) -> bool {
        self.read.borrow().contains(key)
    }

    /// A setting that is null or false turns nothing on, and nor does one that `is_off` accepts.
    pub(crate) fn first_unread(&self, is_off: impl Fn(&Json) -> bool) -> Option<&str> {
        let read = self.read.borrow();
        let is_on = |value| !(matches!(value, &Json::Null | &Json::Bool(false)) || is_off(value));
        let found = self.settings.iter().find(|(key, value)| !read.contains(*key) && is_on(value));
        found.map(|(key, _)| key.as_str())
    }

    pub(crate) fn refuse_unread(&self) -> Result<()> {
        match self.first_unread(|_| false) {
            Some(key) => Err(unsupported!(
                "the setting {key:?} is unknown, and could change the result; if it does not, \
                 remove it from a copy of config.json"
            )),
            None => Ok(()),
        }
    }
}
