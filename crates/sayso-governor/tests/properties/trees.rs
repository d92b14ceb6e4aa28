//! Authority never grows down a tree, whatever is asked for.

use fastrand::Rng;
use sayso_runtime::Caller;
use serde_json::{Value, json};

use crate::{any_use, means, rights, runs, runtime};

struct Node {
    holder: Caller,
    parent: Option<usize>,
    /// As they were asked for, not as they were granted.
    terms: Value,
    is_revoked: bool,
    children: u64,
    spent: u64,
}

fn line(tree: &[Node], from: usize) -> Vec<usize> {
    std::iter::successors(Some(from), |&at| tree[at].parent).collect()
}

#[tokio::test]
async fn authority_never_grows() {
    let folder = tempfile::tempdir().unwrap();
    let (runtime, mut ran, mut stopped, mut deepest) = (runtime(&folder).await, 0, 0, 0);
    for seed in 0..150 {
        let (mut dice, program, mut tree) =
            (Rng::with_seed(seed), Caller::local("agent"), Vec::<Node>::new());
        for _ in 0..120 {
            let at = (!tree.is_empty())
                .then(|| tree.len() - 1 - dice.usize(..tree.len()).min(dice.usize(..tree.len())));
            let above = at.map_or(Vec::new(), |at| line(&tree, at));
            let is_live = above.iter().all(|&at| !tree[at].is_revoked);
            match (dice.u8(..100), at) {
                (0, Some(at)) => {
                    runtime.revoke_grant(tree[at].holder.clone(), "the test".into()).await.unwrap();
                    tree[at].is_revoked = true;
                }
                (50.., Some(at)) => {
                    let (wanted, cost) = (any_use(&mut dice), dice.u64(..10));
                    let is_due = is_live
                        && wanted.1 != "banned"
                        && means(&tree[at].terms["exercise"], wanted)
                        && above.iter().all(|&at| {
                            tree[at].spent + cost <= tree[at].terms["budget"]["money"].as_u64().unwrap()
                        });
                    let has_run = runs(&runtime, &tree[at].holder, wanted, cost).await;
                    assert_eq!(has_run, is_due, "seed {seed}: {wanted:?} under {}", tree[at].terms);
                    if has_run {
                        assert!(
                            above[1..].iter().all(|&at| means(&tree[at].terms["delegate"], wanted)),
                            "seed {seed}: {wanted:?}"
                        );
                        above.iter().for_each(|&at| tree[at].spent += cost);
                    }
                    (ran, stopped) = (ran + u32::from(has_run), stopped + u32::from(!has_run));
                }
                _ => {
                    let mut set = || match at.filter(|_| dice.bool()) {
                        Some(at) => tree[at].terms["delegate"].clone(),
                        None => rights(&mut dice, if at.is_some() { 1 } else { 4 }),
                    };
                    let (exercise, delegate) = (set(), set());
                    let terms = json!({ "exercise": exercise, "delegate": delegate, "depth": dice.u8(1..12), "children": dice.u8(1..6), "budget": { "money": dice.u8(5..90) } });
                    let parent = at.map_or(program.clone(), |at| tree[at].holder.clone());
                    let asker = if dice.bool() { program.clone() } else { parent.clone() };
                    let made = runtime
                        .delegate(&asker, parent, serde_json::from_value(terms.clone()).unwrap())
                        .await
                        .unwrap();
                    let Ok((holder, _)) = made else { continue };
                    assert!(is_live, "seed {seed}: a grant that had ended had a child");
                    for (distance, &at) in (1..).zip(&above) {
                        assert!(
                            distance <= tree[at].terms["depth"].as_u64().unwrap(),
                            "seed {seed}: too deep"
                        );
                    }
                    if let Some(at) = at {
                        tree[at].children += 1;
                        assert!(
                            above
                                .iter()
                                .all(|&it| tree[at].children <= tree[it].terms["children"].as_u64().unwrap()),
                            "seed {seed}"
                        );
                        // A token gains nothing by the tokens that it is handed.
                        for wanted in (0..20)
                            .map(|_| any_use(&mut dice))
                            .filter(|&it| asker.grant.is_some() && means(&exercise, it))
                        {
                            assert!(means(&tree[at].terms["exercise"], wanted), "seed {seed}: {wanted:?}");
                        }
                    }
                    deepest = deepest.max(above.len());
                    tree.push(Node { holder, parent: at, terms, is_revoked: false, children: 0, spent: 0 });
                }
            }
        }
    }
    assert!(
        ran > 1000 && stopped > 1000 && deepest >= 6,
        "the trees are too tame: {ran}, {stopped}, {deepest}"
    );
}
