//! No Rust sample in the documentation escapes the compiler.

use std::fs;
use std::path::Path;

use zk_tests::TestResult;

const DOCTESTED: &str = include_str!("support/pages.rs");

/// The Markdown files at the root, one directory down and anywhere in `docs`, as paths from the root.
fn pages(root: &Path) -> TestResult<Vec<String>> {
    let root_pattern = glob::Pattern::escape(&root.to_string_lossy());
    let mut pages = Vec::new();
    for pattern in ["*.md", "*/*.md", "docs/*/**/*.md"] {
        for page in glob::glob(&format!("{root_pattern}/{pattern}"))? {
            pages.push(page?.strip_prefix(root)?.display().to_string());
        }
    }
    Ok(pages)
}

#[test]
fn every_rust_sample_is_a_doctest() -> TestResult {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().ok_or("no workspace")?;
    let pages = pages(root)?;
    assert!(pages.iter().any(|page| page == "docs/client.md"), "{pages:?}");
    for page in pages {
        let text = fs::read_to_string(root.join(&page))?;
        let fences = text.lines().filter_map(|line| line.trim().strip_prefix("```"));
        for language in fences.step_by(2) {
            match language {
                "rust" | "rust,no_run" => assert!(
                    DOCTESTED.contains(&format!("\"../../{page}\"")),
                    "add {page} to tests/support/pages.rs"
                ),
                "console" | "json" | "mermaid" | "properties" | "python" | "sh" | "text"
                | "toml" | "yaml" => {}
                _ => panic!("{page}: ```{language} may hide Rust from the compiler"),
            }
        }
    }
    Ok(())
}
