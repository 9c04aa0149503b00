create index on deliveries (endpoint_id) where status = 'dead';
