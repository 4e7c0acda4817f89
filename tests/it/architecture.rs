//! Crates and modules depend on each other as the tables of docs/architecture.md say.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

/// For each row of the table with this first heading, the code in its first cell and in its last.
fn table(heading: &str) -> Vec<[Vec<String>; 2]> {
    let page = read("docs/architecture.md");
    let rows = page.lines().skip_while(|line| !line.starts_with(&format!("| {heading} |"))).skip(2);
    let code = |cell: &str| cell.split('`').skip(1).step_by(2).map(str::to_owned).collect();
    let ends = |row: &str| {
        let cells: Vec<&str> = row.trim_matches('|').split('|').collect();
        [code(cells[0]), code(cells[cells.len() - 1])]
    };
    rows.take_while(|line| line.starts_with('|')).map(ends).collect()
}

fn leading_name(text: &str) -> &str {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
}

#[test]
fn crates_use_the_crates_that_the_table_lists() {
    let manifest = read("Cargo.toml");
    let members = manifest.split_once("members = [").unwrap().1.split_once(']').unwrap().0;
    let uses = |member: &str| {
        let manifest = read(format!("{member}/Cargo.toml"));
        let used = manifest.lines().filter_map(|line| line.strip_prefix("tenon-"));
        (format!("{member}/"), used.map(|rest| leading_name(rest).to_owned()).collect())
    };
    let members = members.split('"').skip(1).step_by(2);
    let found: BTreeMap<String, BTreeSet<String>> =
        members.filter(|member| !member.starts_with("bindings/")).map(uses).collect();
    let rows = table("Folder").into_iter().filter(|[folder, _]| folder[0] != "src/");
    let listed = rows.map(|[folder, used]| (folder[0].clone(), used.into_iter().collect()));
    assert_eq!(found, listed.collect());
}

/// The Rust files at or under `path`, each with its text less the comments and the tests.
fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return path
            .read_dir()
            .unwrap()
            .flat_map(|entry| sources(&entry.unwrap().path()))
            .collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") || path.ends_with("tests.rs") {
        return Vec::new();
    }
    let text = read(path);
    let code: Vec<&str> = text
        .lines()
        .take_while(|&line| line != "mod tests {")
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect();
    vec![(path.to_owned(), code.join("\n"))]
}

/// The first name of a path, or of each path in a list in braces.
fn first_names(path: &str) -> Vec<&str> {
    let (mut names, mut depth) = (vec![leading_name(path)], 0);
    for (at, c) in path.char_indices() {
        depth += i32::from(c == '{') - i32::from(c == '}');
        if depth <= 0 {
            break;
        } else if depth == 1 && matches!(c, '{' | ',') {
            names.push(leading_name(path[at + 1..].trim_start()));
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

/// What follows each `marker` in `code`.
fn after<'a>(code: &'a str, marker: &'a str) -> impl Iterator<Item = &'a str> {
    code.match_indices(marker).map(move |(at, _)| &code[at + marker.len()..])
}

fn check_module_order(name: &str) {
    let mut rows = BTreeMap::new();
    for (row, [modules, _]) in table("Module").iter().enumerate() {
        let own = modules.iter().filter_map(|module| module.strip_prefix(&format!("{name}::")));
        rows.extend(own.map(|module| (module.to_owned(), row)));
    }
    let folder = Path::new(ROOT).join(if name == "tenon" { "" } else { name }).join("src");
    let module_of = |path: &Path| {
        leading_name(path.strip_prefix(&folder).unwrap().to_str().unwrap()).to_owned()
    };
    let (root, files): (Vec<_>, Vec<_>) =
        sources(&folder).into_iter().partition(|(path, _)| module_of(path) == "lib");
    let modules: BTreeSet<String> = files.iter().map(|(path, _)| module_of(path)).collect();
    assert_eq!(modules, rows.keys().cloned().collect(), "each module has a row");

    // The module that each name at the crate's root comes from.
    let mut homes: BTreeMap<&str, String> = BTreeMap::new();
    for (path, code) in &files {
        homes
            .extend(after(code, "macro_rules! ").map(|rest| (leading_name(rest), module_of(path))));
    }
    for export in after(&root[0].1, "pub use ").map(|rest| rest.split_once(';').unwrap().0) {
        let items = export.rsplit_once("::").map_or(Vec::new(), |(_, last)| first_names(last));
        homes.extend(items.into_iter().map(|item| (item, leading_name(export).to_owned())));
    }
    homes.extend(modules.iter().map(|module| (module.as_str(), module.clone())));

    let mut upward = Vec::new();
    for (path, code) in &files {
        let own = module_of(path);
        let is_top = [format!("{own}.rs"), format!("{own}/mod.rs")]
            .iter()
            .any(|top| *path == folder.join(top));
        let paths = after(code, "crate::").chain(after(code, "\nuse super::").filter(|_| is_top));
        for item in paths.flat_map(first_names) {
            let home = homes.get(item).unwrap_or_else(|| panic!("{path:?}: where is `{item}`?"));
            // What the root takes from another crate has no row.
            if rows.get(home).is_some_and(|row| *row > rows[&own]) {
                upward.push(format!("{} uses `{item}` of {home}", path.display()));
            }
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn the_modules_of_each_crate_depend_one_way() {
    for [folder, _] in table("Folder") {
        check_module_order(if folder[0] == "src/" { "tenon" } else { leading_name(&folder[0]) });
    }
}

#[test]
fn no_standard_family_of_converters_uses_another() {
    let folder = Path::new(ROOT).join("onnx/src/convert");
    let families = sources(&folder).into_iter().filter(|(path, _)| path.parent() == Some(&folder));
    let tangled: Vec<PathBuf> = families
        .filter(|(_, code)| code.contains("super::") || code.contains("crate::convert::"))
        .map(|(path, _)| path)
        .collect();
    assert!(tangled.is_empty(), "move what they share to onnx/src/shared: {tangled:#?}");
}

#[test]
fn the_runtime_brings_no_part_of_a_compiler() {
    let lock = read("Cargo.lock").replace("\r\n", "\n");
    let (mut found, mut pending) = (BTreeSet::new(), vec!["tenon-runtime"]);
    while let Some(name) = pending.pop() {
        let start = format!("\nname = \"{name}\"\n");
        for package in lock.split("[[package]]").filter(|package| package.starts_with(&start)) {
            let list = package.split_once("dependencies = [").map_or("", |(_, list)| list);
            let names = list.split('"').skip(1).step_by(2).filter_map(|own| own.split(' ').next());
            pending.extend(names.filter(|&name| found.insert(name)));
        }
    }
    assert!(found.contains("tenon-tensor") && found.contains("crossbeam-deque"), "{found:?}");
    let is_compilers =
        |name: &&str| ["cranelift", "egg", "prost", "iced"].iter().any(|own| name.starts_with(own));
    assert_eq!(found.into_iter().find(is_compilers), None);
}
