//! `onlooker monitor retire`: telling the operator what the final statement leaves out.

use onlooker_monitor::status::Status;

/// One line for each limit of a final statement that is made from `status`.
pub fn not_covered(status: &Status) -> Vec<String> {
    let statement = &status.statement;
    let Some(tree) = statement.trees.first() else {
        return vec!["The final statement covers nothing that the log gets from now on.".into()];
    };
    let mut lines = vec![format!(
        "The final statement covers the first {} entries, and none that come later.",
        tree.size
    )];
    if status.log_size > tree.size {
        lines.push(format!(
            "The log has {} entries more, which were not checked.",
            status.log_size - tree.size
        ));
    }
    if statement.kind == "tracekit" && statement.closed_at_seq.is_none() {
        lines.push(
            "No log.closed was read, so a bundle that was exported after the signer stopped will not be +monitored. \
             To cover those: `onlooker monitor resume`, `onlooker monitor submit` with the signer's store or the \
             bundles, and then retire again."
                .into(),
        );
    }
    lines
}
