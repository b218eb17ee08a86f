//! Pins the public API, as read from the source: the exports of `lib.rs` and `nn`, and their `impl` blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use quote::ToTokens;
use syn::{ImplItem, Item, Visibility};

use crate::support::in_crate;

#[test]
fn the_public_api_is_as_recorded() {
    let (path, api) = (in_crate("tests/all/public_api.txt"), Source::read().describe());
    if std::env::var_os("ATEN_MLX_BLESS").is_some() {
        std::fs::write(&path, &api).unwrap();
    }
    let recorded = std::fs::read_to_string(path).unwrap();
    let [now, then] = [&api, &recorded].map(|text| text.lines().collect::<BTreeSet<_>>());
    let changed: Vec<_> = now.symmetric_difference(&then).collect();
    assert!(
        changed.is_empty(),
        "the API changed; if that is meant, run ATEN_MLX_BLESS=1 cargo test --test all public_api\n\
         {changed:#?}"
    );
}

#[derive(Default)]
struct Source {
    /// The path of each export, by its top-level module and its name.
    exports: BTreeMap<(String, String), String>,
    /// Every item, after its top-level module.
    items: Vec<(String, Item)>,
    /// The names of types that are not exported.
    private: BTreeSet<String>,
}

impl Source {
    fn read() -> Self {
        let mut source = Self::default();
        for entry in in_crate("src").read_dir().unwrap() {
            let path = entry.unwrap().path();
            let module = path.file_stem().unwrap().to_str().unwrap();
            if module != "bin" {
                source.add(module, &path);
            }
        }
        for (module, item) in &source.items {
            let name = match item {
                Item::Struct(it) => text(&it.ident),
                Item::Enum(it) => text(&it.ident),
                _ => continue,
            };
            if !source.exports.contains_key(&(module.clone(), name.clone())) {
                source.private.insert(name);
            }
        }
        source
    }

    fn add(&mut self, module: &str, path: &Path) {
        if path.is_dir() {
            return path
                .read_dir()
                .unwrap()
                .for_each(|entry| self.add(module, &entry.unwrap().path()));
        }
        if path.extension().is_none_or(|extension| extension != "rs") {
            return;
        }
        let is_nn = path.ends_with("nn/mod.rs");
        for item in syn::parse_file(&std::fs::read_to_string(path).unwrap()).unwrap().items {
            match &item {
                Item::Use(export) if (module == "lib" || is_nn) && is_pub(&export.vis) => {
                    let path = text(&export.tree).replace("crate::", "").replace("self", "nn");
                    let (home, names) = (&words(&path)[0], path.rsplit("::").next().unwrap());
                    for name in words(names) {
                        let shown = format!("{}{name}", if is_nn { "nn::" } else { "" });
                        self.exports.insert((home.clone(), name), shown);
                    }
                }
                Item::Struct(syn::ItemStruct { vis, ident, .. })
                | Item::Trait(syn::ItemTrait { vis, ident, .. })
                    if is_nn && is_pub(vis) =>
                {
                    self.exports.insert(("nn".into(), text(ident)), format!("nn::{ident}"));
                }
                Item::Mod(it) if module == "lib" && it.ident != "nn" || is_nn => {
                    assert!(!is_pub(&it.vis), "{}", text(it));
                }
                _ => {}
            }
            self.items.push((module.into(), item));
        }
    }

    /// The export that `name` means in this module, unless it means a private namesake.
    fn export(&self, module: &str, name: &str) -> Option<&String> {
        let other = || self.exports.iter().find(|((_, own), _)| own == name).map(|it| it.1);
        let own = self.exports.get(&(module.into(), name.into()));
        own.or_else(|| other().filter(|_| !self.private.contains(name)))
    }

    fn describe(&self) -> String {
        let mut lines: BTreeSet<String> = self.exports.values().cloned().collect();
        // The macros that write an exported type's methods, by module and name.
        let mut macros = BTreeMap::<(&str, String), String>::new();
        for (module, item) in &self.items {
            let mut add = |name: &str, line: String| {
                if let Some(path) = self.export(module, name) {
                    lines.insert(format!("{path}: {line}"));
                }
            };
            match item {
                Item::Fn(it) if is_pub(&it.vis) => add(&text(&it.sig.ident), text(&it.sig)),
                Item::Type(it) if is_pub(&it.vis) => add(&text(&it.ident), text(it)),
                Item::Trait(it) if is_pub(&it.vis) => add(&text(&it.ident), text(it)),
                Item::Enum(it) if is_pub(&it.vis) => add(&text(&it.ident), text(it)),
                Item::Struct(it) if is_pub(&it.vis) => {
                    let attrs: Vec<_> = it.attrs.iter().map(text).collect();
                    let head = format!("{} struct{}", attrs.concat(), text(&it.generics));
                    let fields = it.fields.iter().filter(|field| is_pub(&field.vis)).map(text);
                    fields.chain([head.trim().into()]).for_each(|line| add(&text(&it.ident), line));
                }
                Item::Impl(it) => {
                    let Some(name) = words(&text(&it.self_ty)).into_iter().next() else { continue };
                    if let Some((_, path, _)) = &it.trait_ {
                        let line = format!("impl{} {}", text(&it.generics), text(path));
                        let is_private = |word: &String| {
                            self.private.contains(word) && self.export(module, word).is_none()
                        };
                        if !words(&line).iter().any(is_private) {
                            add(&name, line);
                        }
                    }
                    for member in &it.items {
                        match member {
                            ImplItem::Fn(it) if is_pub(&it.vis) => add(&name, text(&it.sig)),
                            ImplItem::Const(it) if is_pub(&it.vis) => {
                                add(&name, format!("const {}: {}", it.ident, text(&it.ty)));
                            }
                            _ => {}
                        }
                    }
                }
                Item::Macro(it) => {
                    let body = text(&it.mac.tokens);
                    if let Some(defined) = &it.ident {
                        let words = words(&body);
                        let owner = words.windows(2).find_map(|pair| {
                            let is_impl = ["impl", "for"].contains(&&*pair[0])
                                && self.exports.contains_key(&(module.clone(), pair[1].clone()));
                            let inherited = macros.get(&(module, pair[0].clone())).cloned();
                            if is_impl { Some(pair[1].clone()) } else { inherited }
                        });
                        let owner = owner.filter(|_| !body.contains("pub(crate) fn $"));
                        macros.extend(owner.map(|owner| ((&**module, text(defined)), owner)));
                    } else if let Some(owner) = macros.get(&(module, text(&it.mac.path))) {
                        for row in rows(&body) {
                            add(owner, format!("{}! {}", text(&it.mac.path), row.trim()));
                        }
                    }
                }
                _ => {}
            }
        }
        lines.into_iter().map(|line| line + "\n").collect()
    }
}

fn is_pub(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}

/// Splits a macro's table at the semicolons outside brackets.
fn rows(table: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    table.split_terminator(move |c| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        c == ';' && depth == 0
    })
}

fn words(text: &str) -> Vec<String> {
    let words = text.split(|c: char| c != '_' && !c.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(String::from).collect()
}

/// Source text on one line, without doc comments.
fn text(tokens: &impl ToTokens) -> String {
    let mut text = tokens.to_token_stream().to_string();
    while let Some(start) = text.find("# [doc = \"") {
        let end = start + text[start..].find("\"]").unwrap() + 2;
        text.replace_range(start..end, "");
    }
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let tight = [" ,", " :", ":: ", "& ", " <", "< ", " >", " (", "# "];
    let text = text.replace("(mut self", "(self");
    tight.iter().fold(text, |text, loose| text.replace(loose, loose.trim()))
}
