\echo Use "ALTER EXTENSION cvmtune UPDATE" to load this file. \quit

-- Release 0.2.0 has the same SQL objects as 0.1.0. A new database gets them from that release's
-- script, which is never edited, and then runs this one.
