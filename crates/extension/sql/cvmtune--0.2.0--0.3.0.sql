\echo Use "ALTER EXTENSION cvmtune UPDATE" to load this file. \quit

-- The objects of 0.3.0 are those of 0.2.0.
