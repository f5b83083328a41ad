//! The attribute values of one entry, packed tightly.
//!
//! The controller keeps a whole directory in memory. A string and a list for each attribute would double its size.

use std::fmt;

use crate::schema::Attribute;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Values {
    /// All values, one after the other.
    text: Box<str>,
    /// The attribute of each value, in sorted order, and where in the text that value ends.
    ends: Box<[(Attribute, usize)]>,
}

impl Values {
    pub fn of(&self, attribute: Attribute) -> impl ExactSizeIterator<Item = &str> + Clone {
        let first = self.ends.partition_point(|(own, _)| *own < attribute);
        let past = self.ends.partition_point(|(own, _)| *own <= attribute);
        (first..past).map(|index| self.at(index))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Attribute, &str)> {
        self.ends.iter().enumerate().map(|(index, (attribute, _))| (*attribute, self.at(index)))
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + size_of_val(&*self.ends)
    }

    fn at(&self, index: usize) -> &str {
        let start = index.checked_sub(1).map_or(0, |previous| self.ends[previous].1);
        &self.text[start..self.ends[index].1]
    }
}

/// The values of each attribute keep their order.
impl<'a> FromIterator<(Attribute, &'a str)> for Values {
    fn from_iter<I: IntoIterator<Item = (Attribute, &'a str)>>(values: I) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by_key(|(attribute, _)| *attribute);
        let mut text = String::with_capacity(values.iter().map(|(_, value)| value.len()).sum());
        let append = |(attribute, value): &(Attribute, &str)| {
            text.push_str(value);
            (*attribute, text.len())
        };
        let ends = values.iter().map(append).collect();
        Self { text: text.into(), ends }
    }
}

impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_attribute_has_its_own_values_in_their_order_whatever_their_text() {
        let given = [(Attribute::Mail, "z"), (Attribute::Name, "Zoë"), (Attribute::Mail, ""), (Attribute::Mail, "a\0")];
        let values = Values::from_iter(given);
        let of = |attribute| values.of(attribute).collect::<Vec<_>>();
        assert_eq!(of(Attribute::Mail), ["z", "", "a\0"]);
        assert_eq!(of(Attribute::Name), ["Zoë"]);
        for absent in [Attribute::Uuid, Attribute::Description, Attribute::Member] {
            assert_eq!(values.of(absent).len(), 0);
        }
    }
}
