//! The tree of command words.

use std::collections::BTreeMap;

use crate::json::Place;
use crate::text::{listed, quoted, suggestion};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MenuId(usize);

impl MenuId {
    pub(crate) const ROOT: Self = Self(0);
}

/// What some words lead to, besides further words.
pub(crate) enum Target {
    Command(CommandEntry),
    /// Says where to go, and succeeds.
    Redirect(String),
    /// Says where to go, and fails.
    Hint(String),
}

/// A member of `commands` that has not been read yet.
pub(crate) struct CommandEntry {
    pub(super) overlay: usize,
    pub(super) key: Place,
    pub(super) value: Place,
    /// The key of another command of the overlay with the same words.
    pub(super) duplicate: Option<Place>,
}

/// One word, with what it leads to.
#[derive(Default)]
pub(super) struct Menu {
    word: String,
    parent: Option<MenuId>,
    children: BTreeMap<String, MenuId>,
    /// Other words for some of the children.
    aliases: BTreeMap<String, MenuId>,
    pub(super) target: Option<Target>,
    pub(super) description: Option<String>,
    pub(super) hidden: bool,
}

/// All menus, parents before their children. The first is the root.
pub(crate) struct Menus(Vec<Menu>);

impl Menus {
    pub(super) fn new() -> Self {
        Self(vec![Menu::default()])
    }

    /// The menu that `words` lead to from `menu`, made if need be.
    pub(super) fn descend<'a>(
        &mut self,
        mut menu: MenuId,
        words: impl IntoIterator<Item = &'a str>,
    ) -> MenuId {
        for word in words {
            let fresh = MenuId(self.0.len());
            let parent = Some(menu);
            let Some(current) = self.get_mut(menu) else {
                break;
            };
            menu = *current.children.entry(word.to_owned()).or_insert(fresh);
            if menu == fresh {
                let word = word.to_owned();
                self.0.push(Menu {
                    word,
                    parent,
                    ..Menu::default()
                });
            }
        }
        menu
    }

    /// Makes `word` another name of `menu`. For the root, it is a word that may be typed or not.
    pub(super) fn alias(&mut self, menu: MenuId, word: String) {
        let parent = self
            .get(menu)
            .and_then(|menu| menu.parent)
            .unwrap_or(MenuId::ROOT);
        if let Some(parent) = self.get_mut(parent) {
            parent.aliases.entry(word).or_insert(menu);
        }
    }

    pub(super) fn get_mut(&mut self, menu: MenuId) -> Option<&mut Menu> {
        self.0.get_mut(menu.0)
    }

    fn get(&self, menu: MenuId) -> Option<&Menu> {
        self.0.get(menu.0)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.iter().all(|menu| menu.target.is_none())
    }

    pub(crate) fn child(&self, menu: MenuId, word: &str) -> Option<MenuId> {
        let menu = self.get(menu)?;
        menu.children
            .get(word)
            .or_else(|| menu.aliases.get(word))
            .copied()
    }

    pub(crate) fn target(&self, menu: MenuId) -> Option<&Target> {
        self.get(menu)?.target.as_ref()
    }

    pub(super) fn commands(&self) -> impl Iterator<Item = (MenuId, &CommandEntry)> {
        self.0
            .iter()
            .enumerate()
            .filter_map(|(index, menu)| match &menu.target {
                Some(Target::Command(entry)) => Some((MenuId(index), entry)),
                _ => None,
            })
    }

    pub(crate) fn only_command(&self) -> Option<MenuId> {
        let mut commands = self.commands();
        let (only, _) = commands.next()?;
        commands.next().is_none().then_some(only)
    }

    fn ancestry(&self, menu: MenuId) -> impl Iterator<Item = &Menu> {
        std::iter::successors(self.get(menu), |menu| self.get(menu.parent?))
            .filter(|menu| menu.parent.is_some())
    }

    pub(crate) fn words(&self, menu: MenuId) -> Vec<String> {
        let mut words: Vec<_> = self.ancestry(menu).map(|menu| menu.word.clone()).collect();
        words.reverse();
        words
    }

    pub(super) fn is_listed(&self, menu: MenuId) -> bool {
        self.ancestry(menu).all(|menu| !menu.hidden)
    }

    pub(crate) fn listed_children(
        &self,
        menu: MenuId,
    ) -> impl Iterator<Item = (&str, MenuId)> + Clone {
        let is_shown = |menu: &Menu| {
            let runs = matches!(menu.target, Some(Target::Command(_)));
            !menu.hidden && (runs || !menu.children.is_empty())
        };
        let children = self.get(menu).into_iter().flat_map(|menu| &menu.children);
        children
            .filter(move |(_, child)| self.get(**child).is_some_and(is_shown))
            .map(|(word, child)| (word.as_str(), *child))
    }

    pub(crate) fn description(&self, menu: MenuId) -> String {
        let of_command = match self.target(menu) {
            Some(Target::Command(entry)) => entry.value.node().get_word("description"),
            _ => None,
        };
        let of_group = || self.get(menu)?.description.clone();
        of_command.or_else(of_group).unwrap_or_default()
    }

    pub(super) fn choices(&self, menu: MenuId) -> String {
        format!(
            "choose from {}",
            listed(self.listed_children(menu).map(|(word, _)| word))
        )
    }

    /// The message and the advice for a `word` that does not follow `menu`.
    pub(crate) fn unknown(&self, menu: MenuId, word: &str) -> (String, String) {
        let mut words = self.words(menu);
        words.push(word.to_owned());
        let message = format!("there is no command {}", quoted(&words.join(" ")));
        let help = suggestion(word, self.listed_children(menu).map(|(word, _)| word));
        (
            message,
            help.unwrap_or_else(|| "no word follows here".to_owned()),
        )
    }
}
