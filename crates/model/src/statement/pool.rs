//! Pools from which the entries borrow their bands, samples, events and texts, as linked lists.

use std::ffi::CStr;
use std::num::NonZeroU32;

/// With its length and its link, a block takes 256 bytes.
pub const BLOCK_BYTES: usize = 248;

/// Where a table's arrays live. They are never freed.
pub trait Memory {
    fn array<T>(&mut self, name: &CStr, count: usize, value: impl Fn() -> T) -> &'static mut [T];
}

/// The process's own memory.
pub struct Heap;

impl Memory for Heap {
    fn array<T>(&mut self, _: &CStr, count: usize, value: impl Fn() -> T) -> &'static mut [T] {
        Vec::from_iter((0..count).map(|_| value())).leak()
    }
}

/// A node's place in its pool, from 1.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Link(NonZeroU32);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct List(Option<Link>);

pub struct Node<T> {
    next: List,
    value: Option<T>,
}

pub struct Pool<T: 'static> {
    nodes: &'static mut [Node<T>],
    vacant: &'static mut Vacant,
}

#[derive(Default)]
struct Vacant {
    /// The nodes that have been given back. Those from `used` on have never been lent.
    returned: List,
    used: u32,
    count: usize,
}

pub struct Block {
    length: u8,
    bytes: [u8; BLOCK_BYTES],
}

impl List {
    pub fn is_empty(self) -> bool {
        self.0.is_none()
    }
}

impl Link {
    fn at(self) -> usize {
        self.0.get() as usize - 1
    }
}

impl<T> Pool<T> {
    pub fn new(memory: &mut impl Memory, [nodes, vacant]: [&CStr; 2], count: usize) -> Self {
        let unused = || Node {
            next: List::default(),
            value: None,
        };
        let all = || Vacant {
            count,
            ..Vacant::default()
        };
        Self {
            nodes: memory.array(nodes, count, unused),
            vacant: &mut memory.array(vacant, 1, all)[0],
        }
    }

    pub fn vacant(&self) -> usize {
        self.vacant.count
    }

    /// The newest comes first.
    pub fn iter(&self, list: List) -> impl Iterator<Item = (Link, &T)> + Clone {
        std::iter::successors(list.0, |link| self.nodes.get(link.at())?.next.0)
            .filter_map(|link| Some((link, self.get(link)?)))
    }

    pub fn values(&self, list: List) -> impl Iterator<Item = &T> + Clone {
        self.iter(list).map(|(_, value)| value)
    }

    pub fn get(&self, link: Link) -> Option<&T> {
        self.nodes.get(link.at())?.value.as_ref()
    }

    pub fn get_mut(&mut self, link: Link) -> Option<&mut T> {
        self.nodes.get_mut(link.at())?.value.as_mut()
    }

    pub fn for_each(&mut self, mut list: List, mut change: impl FnMut(&mut T)) {
        while let Some(node) = list.0.and_then(|link| self.nodes.get_mut(link.at())) {
            node.value.iter_mut().for_each(&mut change);
            list = node.next;
        }
    }

    /// Returns `None` if no node is vacant.
    pub fn push(&mut self, list: &mut List, value: T) -> Option<Link> {
        let vacant = &mut *self.vacant;
        let fresh = || NonZeroU32::new(vacant.used + 1).map(Link);
        let link = vacant.returned.0.or_else(fresh)?;
        let node = self.nodes.get_mut(link.at())?;
        match vacant.returned.0 {
            Some(_) => vacant.returned = node.next,
            None => vacant.used += 1,
        }
        vacant.count -= 1;
        (node.next, node.value) = (std::mem::replace(list, List(Some(link))), Some(value));
        Some(link)
    }

    pub fn remove(&mut self, list: &mut List, link: Link) -> Option<T> {
        let (own, next) = (List(Some(link)), self.nodes.get(link.at())?.next);
        if *list == own {
            *list = next;
        } else {
            let mut links = self.iter(*list).map(|(link, _)| link.at());
            let before = links.find(|&at| self.nodes[at].next == own)?;
            drop(links);
            self.nodes[before].next = next;
        }
        let node = &mut self.nodes[link.at()];
        node.next = std::mem::replace(&mut self.vacant.returned, own);
        self.vacant.count += 1;
        node.value.take()
    }

    pub fn pop(&mut self, list: &mut List) -> Option<T> {
        self.remove(list, list.0?)
    }

    pub fn clear(&mut self, list: &mut List) {
        while self.pop(list).is_some() {}
    }
}

impl Pool<Block> {
    pub fn has_room_for(&self, bytes: &[u8]) -> bool {
        self.vacant() >= bytes.len().div_ceil(BLOCK_BYTES)
    }

    pub fn write(&mut self, bytes: &[u8]) -> Option<List> {
        let mut list = self.has_room_for(bytes).then(List::default)?;
        for chunk in bytes.chunks(BLOCK_BYTES).rev() {
            let mut block = Block {
                length: chunk.len() as u8,
                bytes: [0; BLOCK_BYTES],
            };
            block.bytes[..chunk.len()].copy_from_slice(chunk);
            self.push(&mut list, block);
        }
        Some(list)
    }

    pub fn read(&self, list: List) -> Vec<u8> {
        Vec::from_iter(self.values(list).map(|it| &it.bytes[..it.length.into()])).concat()
    }
}
